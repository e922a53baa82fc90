"""The clock, the slate, channels and joined parts in the text and the tables."""

import csv
import io
import json
from pathlib import Path

import pytest

from earwitness.export import FORMATS, render, render_table
from earwitness.formats.event_tables import read_events
from earwitness.metrics.evaluate.inputs import Side
from earwitness.timeline import UNIDENTIFIED, Event, Part, Slate, Timeline

NIGHT = Timeline(
    source="a.wav",
    duration=150,
    recorded_at="2026-06-01T23:59:00",
    clock_source="BWF",
    timecode="23:59:00:00",
    frame_rate=25,
    slate=Slate(scene="12A", take="3", notes="=plane\noverhead", tracks={1: "Boom", 2: "Lav"}),
    parts=[Part(source="a.wav", start=0, end=60), Part(source="b.wav", start=90, end=150)],
    events=[
        Event(label="dog", start=2, end=3, level_dbfs=-23.4, channels=[2, 1]),
        Event(label=UNIDENTIFIED, start=100, end=104, channels=[1], description="a loud, low noise"),
    ],
)


def rows(text, **options):
    return list(csv.DictReader(io.StringIO(text, newline=""), **options))


def test_text_names_the_clock_beside_the_offset():
    lines = [" ".join(line.split()) for line in render(NIGHT, "text", detail=True).splitlines()]
    assert lines[1:7] == [
        "Clock at 0:00: 2026-06-01 23:59:00 (from BWF, no time zone given)",
        "Timecode at 0:00: 23:59:00:00, 25 fps",
        "Scene: 12A",
        "Take: 3",
        "Tracks: 1 Boom, 2 Lav",
        "Notes: =plane overhead",
    ]
    assert lines[-2].endswith("dog 100% -23 dBFS ch 2 Lav, 1 Boom 0:02.0 into a.wav")
    assert lines[-1].startswith(
        "1:40.0 - 1:44.0 clock 2026-06-02 00:00:40 TC 00:00:40:00 unidentified: a loud, low noise"
    )


def test_csv_keeps_its_first_columns_and_adds_the_rest():
    dog, noise = rows(render(NIGHT, "csv"))
    assert list(dog)[:6] == ["source", "start", "end", "label", "confidence", "audioset_id"]
    assert list(dog.values())[6:15] == [
        *("2026-06-01T23:59:02.000", "2026-06-01T23:59:03.000", "23:59:02:00"),
        *("-23.4", "2+1", "Lav + Boom", "12A", "3", "'=plane overhead"),
    ]
    assert (noise["part"], noise["part_start"], noise["description"]) == (
        "b.wav",
        "10.0",
        "a loud, low noise",
    )


def test_a_folders_table_has_the_clock_and_reads_back(tmp_path, yard):
    recordings = [(Path("night/a.wav"), NIGHT, None), (Path("yard.wav"), yard, None)]
    (path := tmp_path / "all.csv").write_bytes("".join(render_table(recordings, "csv")).encode())
    assert {
        name: [(e.label, e.start, e.end) for e in events] for name, events in read_events(path).items()
    } == {name.as_posix(): [(e.label, e.start, e.end) for e in one.events] for name, one, _ in recordings}
    first = json.loads(next(render_table(recordings, "jsonl")))
    assert (first["clock_start"], first["channels"]) == ("2026-06-01T23:59:02.000", [2, 1])


def test_raven_follows_the_events_channel_and_file(tmp_path):
    dog, noise = rows(render(NIGHT, "raven", audio=tmp_path / "a.wav"), delimiter="\t")
    assert (dog["Channel"], noise["Channel"]) == ("2", "1")
    assert (noise["Begin Time (s)"], noise["File Offset (s)"]) == ("70.000", "10.000")
    assert noise["Begin Path"] == str(tmp_path / "b.wav")


@pytest.mark.parametrize("format", ["json", "csv", "dcase"])
def test_an_unidentified_sound_is_not_scored(tmp_path, format):
    (path := tmp_path / f"a{FORMATS[format]}").write_bytes(render(NIGHT, format).encode())
    assert [event.label for event in Side(path, "estimate").spans("events", [])["a.wav"]] == ["dog"]
    assert (UNIDENTIFIED in path.read_text()) == (format != "dcase")
