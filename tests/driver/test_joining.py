"""--join: consecutive files as one recording."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from earwitness.audio.decode import load, source_of
from earwitness.driver import run
from earwitness.saved import read_timeline
from tests.commands import describe, identities, outputs


@pytest.fixture(autouse=True)
def night(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        run, "run_in_processes", lambda jobs, plan, *_: (run.describe_file(job, plan) for job in jobs)
    )


@pytest.fixture
def save(scene):
    def save(name, start, end):
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(Path("in", name), scene[round(start * 16000) : round(end * 16000)], 16000, "FLOAT")

    return save


def joined(*flags):
    result = describe("in", "--join", "-o", "out", "-f", "json", *flags)
    assert result.returncode == 0, result.stderr
    return {name: json.loads(content) for name, content in outputs(Path("out")).items()}


def parts(timeline):
    return [(part["source"], part["start"], part["end"]) for part in timeline["parts"]]


def spans(timeline):
    return [(event["label"], event["start"], event["end"]) for event in timeline["events"]]


def test_an_event_runs_across_the_cut_and_midnight(save):
    save("SMA1_20260601_235957.wav", 14, 17.5)
    save("SMA1_20260602_000001.wav", 17.5, 22)
    [(name, timeline)] = joined().items()
    save("whole.wav", 14, 22)
    assert spans(timeline) == spans(json.loads(describe("in/whole.wav", "-f", "json").stdout))
    assert any(start < 3 and end > 4 for _, start, end in spans(timeline))
    assert (name, timeline["recorded_at"]) == ("SMA1_20260601_235957.wav.json", "2026-06-01T23:59:57")
    assert parts(timeline) == [("SMA1_20260601_235957.wav", 0, 3.5), ("SMA1_20260602_000001.wav", 3.5, 8)]


def test_a_gap_stays_a_gap_and_a_day_may_have_its_folder(save, scene):
    save("20260601/20260601_235930.wav", 15, 19)
    save("20260602/20260602_000030.wav", 15, 19)
    [(name, timeline)] = joined().items()
    assert parts(timeline) == [("20260601_235930.wav", 0, 4), ("../20260602/20260602_000030.wav", 60, 64)]
    assert not any(start < 59.5 and end > 4.5 for _, start, end in spans(timeline))
    assert {int(start // 59.5) for label, start, _ in spans(timeline) if label == "drum"} == {0, 1}
    source = source_of(read_timeline(Path("out", name)), Path("in/20260601/20260601_235930.wav"))
    assert np.corrcoef(load(source, start=61, end=63), scene[16 * 16000 : 18 * 16000])[0, 1] > 0.99
    [excerpt] = joined("--start", "61", "--end", "63").values()
    assert parts(excerpt)[1][1:] == (60, 63)
    assert all(start >= 61 for _, start, _ in spans(excerpt))


def test_without_clocks_the_order_is_by_number_or_as_given(save):
    for number in (8, 9, 10):
        save(f"part{number}.wav", 0, 1)
    [timeline] = joined().values()
    assert parts(timeline) == [("part8.wav", 0, 1), ("part9.wav", 1, 2), ("part10.wav", 2, 3)]
    printed = json.loads(
        describe("in/part10.wav", "in/part9.wav", "in/part8.wav", "--join", "-f", "json").stdout
    )
    assert parts(printed) == [("part10.wav", 0, 1), ("part9.wav", 1, 2), ("part8.wav", 2, 3)]


def test_other_recorders_other_nights_and_overlaps_stay_apart(save):
    for name in ("A_20260601_220000", "A_20260601_220002", "A_20260601_220004", "A_20260602_220000"):
        save(f"{name}.wav", 0, 4)
    save("B_20260601_220010.wav", 0, 1)
    assert "overlap" in describe("in", "--join", "-o", "out", "-f", "json").stderr
    assert {name[:17]: len(timeline["parts"]) for name, timeline in joined().items()} == {
        "A_20260601_220000": 2,
        "A_20260601_220002": 0,
        "A_20260602_220000": 0,
        "B_20260601_220010": 0,
    }


def test_a_part_that_cannot_be_read_fails_alone(save):
    save("20260601_220000.wav", 0, 2)
    Path("in/20260601_220002.wav").write_bytes(b"")
    save("20260601_220004.wav", 0, 2)
    result = describe("in", "--join", "-o", "out", "-f", "json")
    assert (result.returncode, "220002.wav: the file is empty" in result.stderr) == (1, True)
    assert [part.start for part in read_timeline(Path("out/20260601_220000.wav.json")).parts] == [0, 4]


def test_any_part_decides_a_redo_and_no_part_is_counted_twice(save):
    save("a1.wav", 0, 2)
    save("a2.wav", 2, 4)
    describe("in", "-o", "out", "-f", "json")
    first, written = joined(), identities(Path("out"))
    assert list(first) == ["a1.wav.json"]
    assert (joined(), identities(Path("out"))) == (first, written)
    save("a2.wav", 15, 17)
    assert spans(joined()["a1.wav.json"]) != spans(first["a1.wav.json"])
    save("a3.wav", 0, 1)
    assert joined()["a1.wav.json"]["duration"] == 5
    assert describe("in", "--join", "-o", "out", "--table", "in/a3.wav", "--force").returncode == 1


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_a_page_plays_a_part_whose_name_is_not_utf8(save):
    save("a.wav", 0, 1)
    save("b.wav", 1, 2)
    Path("in/b.wav").rename(os.fsdecode(b"in/caf\xe9.wav"))
    assert describe("in", "--join", "-o", "out", "-f", "json,html").returncode == 0
    assert len(read_timeline(Path("out/a.wav.json")).parts) == 2
