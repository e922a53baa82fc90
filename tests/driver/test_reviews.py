"""What goes into a run besides the audio: reviewed timelines, dialogue and clocks."""

import json
from pathlib import Path

import pytest
import soundfile

from earwitness.driver import run
from tests.commands import describe, identities

RUN = "in -o out -f json,text,html --table all.csv"
DIALOGUE = "1\n00:00:02,000 --> 00:00:03,000\n{}\n"


@pytest.fixture(autouse=True)
def crows(tmp_path, monkeypatch, scene):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        run, "run_in_processes", lambda jobs, plan, *_: (run.describe_file(job, plan) for job in jobs)
    )
    Path("in").mkdir()
    soundfile.write("in/a.wav", scene[:80000], 16000)


def ok(command):
    result = describe(*command.split())
    assert result.returncode == 0, result.stderr
    return result


def text(path):
    return Path(path).read_text(encoding="utf-8")


def review(**changes):
    timeline = json.loads(text("out/a.wav.json"))
    timeline["events"] = [event | changes for event in timeline["events"]]
    Path("out/a.wav.json").write_text(json.dumps(timeline))
    return text("out/a.wav.json")


@pytest.mark.parametrize("flags", ["", "--force", "--sensitivity 0.6"])
def test_a_rerun_keeps_a_reviewed_timeline_and_the_rest_follows_it(flags):
    ok(RUN)
    saved = review(label="fox", audioset_id=None)
    ok(f"{RUN} {flags}")
    assert text("out/a.wav.json") == saved
    assert all(
        "fox" in text(path) for path in ("out/a.wav.txt", "out/a.wav.html", "out/index.html", "all.csv")
    )
    assert "crow" not in text("out/a.wav.txt") + text("all.csv")


def test_a_review_is_followed_once_in_every_format_until_it_is_deleted():
    ok(RUN)
    review(label="fox", audioset_id=None)
    ok("in -o out -f csv")
    assert "fox" in text("out/a.wav.txt")
    written = identities(Path("out"))
    assert "1 up to date" in ok("in -o out -f csv,json").stderr
    assert identities(Path("out")) == written
    review(label="owl")
    ok(RUN)
    assert "owl" in text("out/a.wav.csv")
    Path("out/a.wav.json").unlink()
    ok(RUN)
    assert "crow" in text("out/a.wav.json")
    assert "owl" not in text("out/a.wav.txt") + text("all.csv")


def test_a_review_of_audio_that_has_changed_is_kept_and_not_followed(scene):
    ok(RUN)
    saved = review(confirmed=True)
    soundfile.write("in/a.wav", scene[240000:320000], 16000)
    for _ in range(2):
        result = describe(*RUN.split(), "--force")
        assert (result.returncode, "a.wav.json: kept" in result.stderr) == (1, True)
        assert text("out/a.wav.json") == saved
        assert "crow" not in text("all.csv")


def test_an_edited_timeline_is_captioned_afresh_and_finds_its_recording():
    ok(RUN)
    review(label="fox", audioset_id=None)
    assert "crow" not in ok("out/a.wav.json").stdout
    assert "in/a.wav" in ok("out/a.wav.json -f eaf").stdout


def test_a_table_needs_no_output_folder():
    ok("in --table all.csv")
    assert "a.wav" in text("all.csv")
    assert [path.name for path in Path().glob("[!.]*") if path.name != "in"] == ["all.csv"]
    Path("all.csv").write_text("mine")
    assert describe("in", "--table", "all.csv").returncode == 1
    assert text("all.csv") == "mine"


def test_dialogue_decides_a_redo_and_is_never_replaced():
    command = "in/a.wav -o out -f srt,csv --subtitles"
    for words in ("Hello.", "Goodbye."):
        Path("film.srt").write_text(DIALOGUE.format(words))
        ok(f"{command} film.srt")
        assert words in text("out/a.wav.srt")
    ok("in/a.wav -o out -f srt")
    assert "Goodbye" not in (own := text("out/a.wav.srt"))
    assert describe(*command.split(), "out/a.wav.srt", "--force").returncode == 1
    assert text("out/a.wav.srt") == own


def test_clock_flags_reach_audio_saved_timelines_and_tables():
    ok(RUN)
    Path("a.tsv").write_text("onset\toffset\tevent_label\n1\t2\tdog\n")
    for source in ("in/a.wav", "out/a.wav.json", "--events a.tsv", "in/a.wav --events a.tsv"):
        timeline = json.loads(ok(f"{source} -f json --recorded-at 2026-06-01T23:59 --frame-rate 24").stdout)
        assert (timeline["recorded_at"], timeline["frame_rate"]) == ("2026-06-01T23:59:00", 24)
    for wrong in ("--recorded-at tuesday", "--frame-rate 7", "out/a.wav.json --recorded-at 2026-06-01T23:59"):
        assert describe("in/a.wav", *wrong.split()).returncode == 2
