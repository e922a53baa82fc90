"""Each export, opened by a reader that shares no code with its writer."""

import csv
import io
import shutil
import subprocess
import sys
import unicodedata
from itertools import pairwise
from types import ModuleType
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.errors import EarwitnessError
from earwitness.export import FORMATS, render
from earwitness.formats.read_tiers import Interval
from earwitness.formats.write_tiers import without_overlaps
from earwitness.timeline import Event, Timeline

LIST_INTERVALS = """
form Read
    sentence path
endform
Read from file: path$
tiers = Get number of tiers
for tier to tiers
    name$ = Get tier name: tier
    intervals = Get number of intervals: tier
    for interval to intervals
        start = Get start time of interval: tier, interval
        finish = Get end time of interval: tier, interval
        text$ = Get label of interval: tier, interval
        appendInfoLine: name$, tab$, start, tab$, finish, tab$, text$
    endfor
endfor
"""


def triples(rows):
    return sorted((round(float(start), 3), round(float(end), 3), label) for start, end, label in rows)


def expected(timeline):
    return triples((event.start, event.end, event.label) for event in timeline.events)


@pytest.fixture
def save(tmp_path):
    def saved(timeline, format, **options):
        path = tmp_path / f"out{FORMATS[format]}"
        path.write_bytes(render(timeline, format, output=path, **options).encode())
        return path

    return saved


def test_csv_holds_the_events_and_no_formula(timeline):
    rows = list(csv.DictReader(io.StringIO(render(timeline, "csv"), newline="")))
    assert triples((r["start"], r["end"], r["label"].removeprefix("'")) for r in rows) == expected(timeline)
    assert not [cell for row in rows for cell in row.values() if cell.startswith("=")]


@pytest.mark.parametrize("name", ["yard", "awkward"])
def test_crowsetta_reads_audacity_and_raven(name, request, save, tmp_path):
    crowsetta = pytest.importorskip("crowsetta")
    timeline = request.getfixturevalue(name)
    track = crowsetta.formats.seq.AudSeq.from_file(save(timeline, "audacity"))
    assert triples(zip(track.start_times, track.end_times, track.labels, strict=True)) == expected(timeline)
    table = crowsetta.formats.bbox.Raven.from_file(save(timeline, "raven", audio=tmp_path / "a.wav"))
    boxes = table.to_bbox()
    assert triples((box.onset, box.offset, box.label) for box in boxes) == expected(timeline)
    assert {box.high_freq for box in boxes} == {timeline.sample_rate / 2}
    assert set(table.df["Begin Path"]) == {str(tmp_path / "a.wav")}


def test_tables_of_no_events(silent):
    assert render(silent, "audacity") == ""
    assert len(render(silent, "raven").splitlines()) == 1
    assert render(silent, "dcase").splitlines()[1].split() == ["silence.wav"]


def test_sed_eval_reads_dcase(timeline, save, monkeypatch):
    # It imports this retired module only to find its own example files.
    monkeypatch.setitem(sys.modules, "pkg_resources", ModuleType("pkg_resources"))
    sed_eval = pytest.importorskip("sed_eval")
    rows = sed_eval.io.load_event_list(str(save(timeline, "dcase")), file_format="CSV", delimiter="\t")
    assert {row.filename for row in rows} == {timeline.source}
    assert triples((r.onset, r.offset, r.event_label) for r in rows if r.event_label) == expected(timeline)


@pytest.mark.skipif(not shutil.which("praat"), reason="needs Praat")
def test_praat_reads_textgrid(timeline, save, tmp_path):
    script = tmp_path / "list.praat"
    script.write_text(LIST_INTERVALS)
    command = ["praat", "--no-pref-files", "--run", script, save(timeline, "textgrid")]
    listed = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    rows = [line.split("\t") for line in listed.splitlines()]
    assert triples(row[1:] for row in rows if row[0].startswith("events") and row[3]) == expected(timeline)
    assert [row[3] for row in rows if row[0] == "captions" and row[3]] == [c.text for c in timeline.captions]
    assert float(rows[-1][2]) == timeline.duration


def test_rustling_reads_eaf(timeline, save):
    rustling = pytest.importorskip("rustling")
    tiers = rustling.read_elan(save(timeline, "eaf")).tiers()[0]
    notes = [note for name, tier in tiers.items() if name.startswith("events") for note in tier.annotations]
    assert triples((n.start_time / 1000, n.end_time / 1000, n.value) for n in notes) == expected(timeline)


def test_eaf_has_the_schema_order_and_finds_its_audio(yard, save, tmp_path):
    root = ElementTree.parse(save(yard, "eaf", audio=tmp_path / "takes" / "a é.WAV")).getroot()
    assert list(dict.fromkeys(child.tag for child in root))[:4] == [
        "HEADER",
        "TIME_ORDER",
        "TIER",
        "LINGUISTIC_TYPE",
    ]
    media = root.find("HEADER/MEDIA_DESCRIPTOR").attrib
    assert (media["RELATIVE_MEDIA_URL"], media["MIME_TYPE"]) == ("./takes/a é.WAV", "audio/x-wav")
    assert media["MEDIA_URL"] == "file:///a é.WAV"
    assert root.get("VERSION") == "3.0"


@pytest.mark.parametrize("label", ['=<img src=x> "é"', "<b>loud", r"C:\new {\an8}"])
def test_ffmpeg_shows_srt_markup_as_text(label, save):
    import av

    path = save(Timeline(source="a", duration=2, events=[Event(label=label, start=0, end=1)]), "srt")
    with av.open(path) as container:
        (shown,) = [cue.dialogue.decode() for packet in container.demux() for cue in packet.decode()]
    assert unicodedata.normalize("NFKC", shown.replace("\u2060", "")) == f"[{label}]"


def test_subtitles_refuse_times_that_they_would_misstate():
    late = Timeline(source="week.flac", duration=4e5, events=[Event(label="owl", start=399000, end=399001)])
    with pytest.raises(EarwitnessError, match="100 hours"):
        render(late, "srt")


@given(st.text(min_size=1))
def test_any_label_stays_in_its_field(label):
    timeline = Timeline(source=label, duration=2, events=[Event(label=label, start=1, end=1)])
    for format, fields in (("audacity", 3), ("raven", 11), ("dcase", 4)):
        assert {len(line.split("\t")) for line in render(timeline, format).splitlines()} == {fields}
    assert len(ElementTree.fromstring(render(timeline, "eaf").encode()).findall(".//ANNOTATION")) == 1


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 20))))
def test_tiers_keep_every_interval_in_the_fewest_lanes(stretches):
    lanes = without_overlaps(
        {"events": [Interval(start, start + length, "x") for start, length in stretches]}
    )
    kept = sorted((start // 1000, (end - start) // 1000) for lane in lanes.values() for start, end, _ in lane)
    assert kept == sorted(stretches)
    assert all(before[1] <= after[0] for lane in lanes.values() for before, after in pairwise(lane))
    deepest = max(
        sum(start <= second < start + length for start, length in stretches) for second in range(70)
    )
    assert len(lanes) == max(deepest, 1)
