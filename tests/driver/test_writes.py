"""The one rule for every write, as `describe` keeps it."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import soundfile

from earwitness.driver import run
from earwitness.formats.event_tables import read_events
from earwitness.store.inputs import distinct_names
from tests.commands import describe, identities, outputs

HEADER = "filename\tonset\toffset\tevent_label\n"


@pytest.fixture(autouse=True)
def days(tmp_path, monkeypatch, scene):
    """mon/Z.WAV and tue/Z.WAV: other sounds, with one size and date. Jobs run in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        run, "run_in_processes", lambda jobs, plan, *_: (run.describe_file(job, plan) for job in jobs)
    )
    for day, start in (("mon", 8000), ("tue", 96000)):
        Path(day).mkdir()
        soundfile.write(f"{day}/Z.WAV", scene[start : start + 32000], 16000)
        os.utime(f"{day}/Z.WAV", (1e9, 1e9))


def ok(command):
    result = describe(*command.split())
    assert result.returncode == 0, result.stderr
    return result.stderr


def assert_kept(command, *paths):
    before = [Path(path).read_bytes() for path in paths]
    result = describe(*command.split())
    assert result.returncode == 1
    assert [Path(path).read_bytes() for path in paths] == before
    assert [result.stderr.count(f"{path}: kept") for path in paths] == [1] * len(paths), result.stderr


def edit(path):
    with Path(path).open("a") as file:
        file.write("my note\n")


def piped(source, *flags):
    command = [sys.executable, "-m", "earwitness", "describe", "-", "-o", "out", "-f", "csv", *flags]
    return subprocess.run(command, input=Path(source).read_bytes(), capture_output=True).returncode


@pytest.mark.parametrize("force", ["", "--force"])
def test_an_input_is_never_replaced(force):
    assert_kept(f"-o out --table mon/Z.WAV tue/Z.WAV {force}", "mon/Z.WAV")
    shutil.copy("mon/Z.WAV", "mon/c.dat")
    assert_kept(f"mon -o out2 --table mon/c.dat {force}", "mon/c.dat")
    Path("t.csv").write_text("filename,onset,offset,event_label\nt,1,2,dog\n")
    Path("link.csv").symlink_to("t.csv")
    assert_kept(f"--events link.csv -o out --table t.csv {force}", "t.csv")
    assert_kept(f"--events t.csv -o . -f csv {force}", "t.csv")


def test_the_users_own_files_are_kept_and_the_rest_is_written():
    own = ["mon/Z.WAV.srt", "mon/index.html", "all.csv"]
    for path in own:
        edit(path)
    command = "mon -o mon -f text,srt,html --table all.csv"
    for _ in range(2):
        assert_kept(command, *own)
    assert Path("mon/Z.WAV.txt").is_file()
    ok(f"{command} --force")
    assert not any("my note" in Path(path).read_text() for path in own)


def test_edits_are_kept_and_unedited_files_are_rewritten():
    command = "mon -o out -f eaf,csv,html,scores --table all.csv"
    ok(command)
    ok(f"{command} --only rain")
    assert len(Path("all.csv").read_text().splitlines()) == 1
    edit("out/Z.WAV.eaf")
    assert "1 up to date" in ok(f"{command} --only rain")
    edited = ["out/Z.WAV.eaf", "out/Z.WAV.scores.tsv", "out/index.html", "all.csv"]
    for path in edited:
        edit(path)
    for _ in range(2):
        assert_kept(command, *edited)
    assert "crow" in Path("out/Z.WAV.csv").read_text()


def test_another_recording_of_the_same_name_size_and_date():
    ok("mon -o out -f csv --table all.csv")
    before = outputs(Path())
    assert_kept("tue -o out -f csv --table all.csv", "out/Z.WAV.csv")
    assert_kept("tue -o out -f json", "out/Z.WAV.csv")
    assert outputs(Path()) == before
    ok("tue -o out -f json --force")
    assert list(outputs(Path("out"))) == ["Z.WAV.json"]


def test_a_moved_archive_resumes_and_its_edited_audio_is_redone():
    ok("mon -o out")
    before = identities(Path("out"))
    shutil.copytree("mon", "moved")
    assert "1 up to date" in ok("moved -o out")
    assert identities(Path("out")) == before
    shutil.copy2("tue/Z.WAV", "moved")
    assert "1 described" in ok("moved -o out")
    assert Path("out/Z.WAV.txt").read_text() == describe("tue/Z.WAV").stdout


def test_stale_outputs_go_unless_they_were_edited():
    ok("mon -o out -f json,csv,srt")
    edit("out/Z.WAV.srt")
    shutil.copy("tue/Z.WAV", "mon")
    assert_kept("mon -o out -f json", "out/Z.WAV.srt")
    assert list(outputs(Path("out"))) == ["Z.WAV.json", "Z.WAV.srt"]
    assert "Z.WAV.json: removed" in ok("mon -o out -f html --only dog")
    Path("mon/Z.WAV").write_text("broken")
    assert describe("mon", "-o", "out", "-f", "html").returncode == 1
    assert list(outputs(Path("out"))) == ["Z.WAV.srt", "index.html"]
    assert "Z.WAV.html" not in Path("out/index.html").read_text()


def test_a_mistake_in_the_command_removes_nothing():
    ok("mon/Z.WAV -o out -f json,csv")
    before = outputs(Path("out"))
    assert describe("mon/Z.WAV", "-o", "out", "--channel", 3).returncode == 1
    Path("mon/Z.WAV").unlink()
    assert describe("mon/Z.WAV", "-o", "out").returncode == 1
    assert outputs(Path("out")) == before


def test_outputs_of_a_table_of_events():
    Path("t.tsv").write_text(f"{HEADER}mon/Z.WAV\t0\t1\tdog\n")
    command = "mon/Z.WAV tue/Z.WAV --events t.tsv -o out -f csv"
    result = describe(*command.split())
    assert (result.returncode, "tue/Z.WAV" in result.stderr) == (1, True)
    assert list(outputs(Path("out"))) == ["mon/Z.WAV.csv"]
    Path("t.tsv").write_text(f"{HEADER}mon/Z.WAV\t0\t1\train\ntue/Z.WAV\t0\t1\tcat\n")
    ok(command)
    assert [text.splitlines()[1].split(b",")[3] for text in outputs(Path("out")).values()] == [
        b"rain",
        b"cat",
    ]
    edit("out/tue/Z.WAV.csv")
    assert_kept(f"{command} --only rain", "out/tue/Z.WAV.csv")
    Path("other.tsv").write_text(f"{HEADER}mon/Z.WAV\t0\t1\tdog\n")
    assert_kept("--events other.tsv -o out -f csv", "out/mon/Z.WAV.csv")


def test_standard_input_replaces_only_the_same_sound_and_is_never_lost():
    assert (piped("mon/Z.WAV", "--only", "rain"), piped("mon/Z.WAV")) == (0, 0)
    assert "crow" in (monday := Path("out/stdin.csv").read_text())
    assert piped("tue/Z.WAV") == 1
    assert Path("out/stdin.csv").read_text() == monday != Path("out/stdin-2.csv").read_text()


def test_two_runs_on_one_folder_do_not_mix(trouble):
    shutil.copy("tue/Z.WAV", "mon/late.wav")
    trouble.hang_once_on("late.wav")
    first = trouble.start("mon", "-o", "out", "-j", 1, "--table", "first.csv")
    worker = trouble.hanging_process()
    second = trouble.start("mon", "-o", "out", "-j", 1, "--table", "second.csv", "--only", "rain")
    assert "waiting" in second.stderr.readline()
    os.kill(worker, signal.SIGKILL)  # the first run tries that file again
    assert (first.wait(300), second.wait(300)) == (0, 0)
    assert "crow" in Path("first.csv").read_text()
    assert len(Path("second.csv").read_text().splitlines()) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="finds the worker in /proc")
def test_ctrl_c_while_a_worker_starts():
    command = [sys.executable, "-m", "earwitness", "describe", "mon", "tue", "-o", "out"]
    # Tests that a script runs in the background inherit a SIGINT that is ignored.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=listen
    ) as process:
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        while process.poll() is None and not any(
            "pydantic" in Path(f"/proc/{child}/maps").read_text()
            and b"spawn_main" in Path(f"/proc/{child}/cmdline").read_bytes()
            for child in children.read_text().split()
        ):
            time.sleep(0.005)
        os.killpg(process.pid, signal.SIGINT)
        said = process.stderr.read()
    assert said.splitlines() == ["earwitness: stopped after 0 of 2 files; the same command does the rest"]


def test_a_table_has_the_format_of_its_ending():
    for name in ("all.raven.txt", "all.tsv", "all.jsonl", "all.csv"):
        ok(f"mon tue -o out --table {name} --end 1.5")
    with Path("all.raven.txt").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    assert [int(row["Selection"]) for row in rows] == list(range(1, len(rows) + 1))
    assert {
        (
            Path(row["Begin Path"]).parent.name,
            round(float(row["Begin Time (s)"]) - float(row["File Offset (s)"]), 3),
        )
        for row in rows
    } == {("mon", 0), ("tue", 2)}
    lines = map(json.loads, Path("all.jsonl").read_text().splitlines())
    expected = [
        (name, each.start) for name, events in read_events(Path("all.tsv")).items() for each in events
    ]
    assert [(line["source"], line["start"]) for line in lines] == expected
    assert [float(row["File Offset (s)"]) for row in rows] == [start for _, start in expected]
    assert describe("mon", "-o", "out", "--table", "all.eaf").returncode == 2


def test_sed_scores_eval_reads_its_own_folder():
    io = pytest.importorskip("sed_scores_eval.base_modules.io")
    ok("mon -o out -f scores --scores-dir scores")
    assert [path.name for path in Path("scores").iterdir()] == ["Z.tsv"]
    frames = io.parse_scores("scores")[0]["Z"]
    assert np.allclose(frames, np.loadtxt("out/Z.WAV.scores.tsv", skiprows=1))
    assert describe("mon", "tue", "-o", "both", "--scores-dir", "scores").returncode == 2


def test_names_on_two_drives():
    paths = [PureWindowsPath(name) for name in (r"E:\DCIM\Z.WAV", r"F:\DCIM\Z.WAV", r"\\nas\takes\Z.WAV")]
    names = ["E/DCIM/Z.WAV", "F/DCIM/Z.WAV", "nas/takes/Z.WAV"]
    assert [name.as_posix() for name in distinct_names(paths)] == names
