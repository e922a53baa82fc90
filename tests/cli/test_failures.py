"""Whatever the command, a failure is one printable line."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import describe
from tests.commands import run as in_process

COMMANDS = [("--version",), ("--help",), ("classes",), ("describe", "--events", "events.csv", "-f", "json")]


def run(command, folder, stdout):
    (folder / "events.csv").write_text("start,end,label\n1,2,dog\n")
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    options = {"cwd": folder, "env": buffered, "stdout": stdout, "stderr": subprocess.PIPE, "text": True}
    ended = subprocess.run([sys.executable, "-m", "earwitness", *command], **options)
    return ended.returncode, ended.stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("command", COMMANDS)
def test_a_full_disk_under_standard_output(command, tmp_path):
    with Path("/dev/full").open("w") as full:
        assert run(command, tmp_path, full) == (1, "earwitness: standard output: No space left on device\n")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_unbuffered_output_that_is_cut_short_is_a_failure(tmp_path):
    (tmp_path / "events.csv").write_text("start,end,label\n1,2,dog\n")
    script = 'ulimit -f 1; "$0" -u -m earwitness describe --events events.csv -f json > page.json'
    ended = subprocess.run(["sh", "-c", script, sys.executable], cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (1, "earwitness: standard output: File too large\n")


def test_classes_stand_under_their_own_parents():
    rows = {row["label"]: row["parent"] for row in json.loads(in_process("classes", "-f", "json").stdout)}
    above = []
    for line in in_process("classes").stdout.splitlines():
        depth = (len(line) - len(line.lstrip())) // 2
        label = max((label for label in rows if line.lstrip().startswith(label)), key=len)
        above[depth:] = [label]
        assert rows[label] == (above[depth - 1] if depth else None)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_closed_pipe_ends_the_command_quietly(command, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        assert run(command, tmp_path, pipe) == (1, "")


@pytest.mark.parametrize(
    "arguments",
    [("--events", "\x1b[2J\n.csv"), ("--events", "events.csv"), ("--tag", "\x1b[2J\a"), ("--\x1b[2J\a",)],
)
def test_no_control_character_reaches_the_terminal(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("events.csv").write_text("start,end,\x1b[2Jlabel\n\x1b[2J,2,dog\n")
    ended = describe(*arguments)
    assert ended.returncode in (1, 2)
    assert ended.stderr and "\x1b[2J" not in ended.stderr and "\a" not in ended.stderr
