import io
import json
import re
import wave

import numpy as np
import pytest

from earwitness.detection.frames import Frames
from earwitness.errors import EarwitnessError, UsageError
from earwitness.export import render
from earwitness.formats.terminal import draw
from earwitness.formats.write_tables import ScoreWriter
from earwitness.ontology.classes import SoundClass
from earwitness.saved import read_timeline
from earwitness.timeline import Event, Timeline


@pytest.fixture
def in_terminal(monkeypatch, capsys):
    def shown(timeline, columns):
        monkeypatch.setattr("sys.stdout.isatty", lambda: True)
        monkeypatch.setenv("COLUMNS", str(columns))
        monkeypatch.setenv("TERM", "xterm")
        draw(timeline)
        return re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)

    return shown


def test_text_puts_each_caption_above_its_events(yard):
    lines = [" ".join(line.split()) for line in render(yard, "text").splitlines()]
    assert lines[-3:] == [
        "0:09.0 - 0:13.0 man speaking 99%",
        "0:15.0 - 0:17.0 A toilet flushes.",
        "0:15.0 - 0:17.0 toilet flush 80%",
    ]


def test_an_event_that_no_caption_tells_keeps_its_place_in_time(yard):
    caption = yard.captions[0].model_copy(update={"events": [0, 2], "relations": []})
    shown = render(yard.model_copy(update={"captions": [caption]}), "text")
    assert re.findall(r"  (\w[\w ]*?) +\d+%", shown) == ["rain", "dog", "man speaking", "toilet flush"]


def test_text_of_silence_says_so_and_shows_the_guesses(silent):
    guessed = silent.model_copy(update={"candidates": [Event(label="fan", start=0, end=5, confidence=0.2)]})
    assert "Nothing was heard." in render(silent, "text")
    assert re.search(r"Best guesses.*\n.*fan +20%", render(guessed, "text"))


def test_a_long_recording_shows_its_top_levels_until_detail_is_asked_for(ten_hours):
    short = render(ten_hours, "text")
    assert len(short.splitlines()) < 50
    assert re.search(
        "give way to rain.*Cleanup.*WashScrub.*on and off for.*Left out.*--detail", short, re.DOTALL
    )
    assert len(render(ten_hours, "text", detail=True).splitlines()) > 24000


def test_control_characters_and_markup_reach_no_terminal(in_terminal):
    text = "[red]a\x1b]0;title\x07\x9b2J\u202eb"
    event = Event(label=text, start=0, end=1)
    timeline = Timeline(source=text, duration=1, events=[event], summary=text, warnings=[text])
    for shown in (render(timeline, "text"), in_terminal(timeline, 100)):
        assert shown.replace("\n", "").isprintable()
        assert shown.count("[red]a") == 4


@pytest.mark.parametrize("columns", [44, 80])
def test_a_terminal_gets_lines_that_fit(yard, in_terminal, columns):
    shown = in_terminal(yard, columns)
    assert max(map(len, shown.splitlines())) <= columns
    assert ("▆" in shown) == (columns == 80)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_timeline_reads_back_whole(timeline, tmp_path, encoding):
    (tmp_path / "a.json").write_text(render(timeline, "json"), encoding=encoding)
    assert read_timeline(tmp_path / "a.json") == timeline


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2, "events": "of another shape"}, "newer earwitness"),
        ({"format_version": None}, "not an earwitness timeline"),
        ({"events": [{"label": "dog", "start": 1}]}, "events.0.end"),
        ({"events": [{"label": "dog", "start": 3, "end": 1}]}, "cannot run from 3.0 to 1.0"),
    ],
)
def test_a_faulty_timeline_is_refused_with_its_cause(yard, tmp_path, change, cause):
    (tmp_path / "a.json").write_text(json.dumps(yard.model_dump() | change))
    with pytest.raises(EarwitnessError, match=f"a.json: .*{cause}"):
        read_timeline(tmp_path / "a.json")


def test_json_lines_come_as_things_end(yard):
    lines = [json.loads(line) for line in render(yard, "jsonl").splitlines()]
    assert [line.get("label", line["type"]) for line in lines][:4] == [
        "dog",
        "man speaking",
        "rain",
        "caption",
    ]
    assert [event["label"] for event in lines[-1]["events"]] == ["toilet flush"]


@pytest.fixture
def scores():
    stream = io.StringIO()
    writer = ScoreWriter(stream, [SoundClass("dog"), SoundClass("Türklingel")])
    for start, end, count in ((0.1, 0.34, 3), (0.34, 0.5002, 3)):
        writer.write(Frames(start, end, 0.08, np.full((count, 2), 0.25), np.ones(count, bool)))
    return stream.getvalue()


def test_sed_scores_eval_reads_scores(scores, tmp_path):
    reader = pytest.importorskip("sed_scores_eval.base_modules.io")
    (tmp_path / "a.tsv").write_text(scores, encoding="utf-8")
    assert reader.read_sed_scores(tmp_path / "a.tsv")["Türklingel"].tolist() == [0.25] * 5


def test_score_frames_join_exactly_and_none_is_empty(scores):
    header, *rows = (line.split("\t") for line in scores.splitlines())
    assert header == ["onset", "offset", "dog", "Türklingel"]
    assert [row[0] for row in rows] == ["0.100", "0.180", "0.260", "0.340", "0.420"]
    assert [row[1] for row in rows] == ["0.180", "0.260", "0.340", "0.420", "0.500"]
    assert rows[0][2:] == ["0.2500", "0.2500"]


@pytest.mark.parametrize("samples", [0, 1, 160])
def test_a_report_of_next_to_no_audio(samples, tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, 44100, 0, "NONE", ""))
        file.writeframes(b"\0\1" * samples)
    timeline = Timeline(source="a.wav", duration=samples / 44100, sample_rate=44100)
    assert "Nothing was heard." in render(timeline, "html", audio=tmp_path / "a.wav")


@pytest.mark.parametrize("format", ["scores", "pdf"])
def test_formats_that_a_timeline_cannot_give(yard, format):
    with pytest.raises(UsageError):
        render(yard, format)
