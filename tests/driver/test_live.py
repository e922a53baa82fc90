import fcntl
import json
import signal
import struct
import subprocess
import sys
import termios
import time
from datetime import datetime

import numpy as np
import pytest

import earwitness
from earwitness.driver import live
from earwitness.settings import Settings
from tests.commands import run

# As arecord writes it to a pipe: 16 kHz, mono, 16 bits, and 2 GiB in place of a length.
HEADER = struct.pack(
    "<4sI4s4sIHHIIHH4sI",
    b"RIFF",
    0x80000024,
    b"WAVE",
    b"fmt ",
    16,
    1,
    1,
    16000,
    32000,
    2,
    16,
    b"data",
    1 << 31,
)


def pcm(samples):
    return (samples.clip(-1, 1) * 32767).astype("<i2").tobytes()


@pytest.fixture
def listening():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-m", "earwitness", "describe", "-"], bufsize=0, **pipes
    ) as process:
        yield process
        process.kill()


@pytest.fixture(scope="module")
def sound(scene):
    """The example's surest event, and its samples."""
    event = max(earwitness.describe(scene, sample_rate=16000).events, key=lambda event: event.confidence)
    return event, scene[int(16000 * event.start) : int(16000 * min(event.end, event.start + 3))]


def test_a_sound_is_told_within_five_seconds_and_ctrl_c_closes_the_rest(listening, sound):
    event, samples = sound
    # After the sound come 5 s and no more: a later line would never arrive.
    listening.stdin.write(HEADER + pcm(np.concatenate([samples, np.zeros(16000 * 5)])))
    lines = [json.loads(listening.stdout.readline())]
    while lines[-1]["type"] != "caption":
        lines.append(json.loads(listening.stdout.readline()))
    assert [line["type"] for line in lines if line.get("label") == event.label][:2] == ["onset", "event"]

    listening.stdin.write(pcm(samples))
    wait_until_read(listening.stdin)
    listening.send_signal(signal.SIGINT)
    rest = [json.loads(line) for line in listening.stdout]
    assert (listening.wait(), listening.stderr.read()) == (0, b"")
    assert any(line.get("label") == event.label and line["start"] > 5 for line in rest)


@pytest.fixture(scope="module")
def log(sound):
    """The lines of 65 s of live input: a sound at 1 s, and then a dead microphone."""
    samples = np.zeros(16000 * 65)
    samples[16000 : 16000 + len(sound[1])] = sound[1]
    command = [
        sys.executable,
        "-m",
        "earwitness",
        "describe",
        "-",
        "--recorded-at",
        "2026-06-01T23:59:58+02:00",
    ]
    return subprocess.run(command, input=HEADER + pcm(samples), capture_output=True, check=True).stdout


def test_every_line_has_its_clock_and_each_minute_a_status(log):
    lines, began = (
        list(map(json.loads, log.splitlines())),
        datetime.fromisoformat("2026-06-01T23:59:58+02:00"),
    )
    for line in lines:
        assert (datetime.fromisoformat(line["clock"]) - began).total_seconds() == pytest.approx(
            line["start"], abs=0.002
        )
    minute, rest = (line for line in lines if line["type"] == "status")
    assert minute["seconds"] == pytest.approx(60, abs=2) and minute["level_dbfs"] > -60
    assert (rest["end"], rest["level_dbfs"], rest["ended"]) == (65, -120, True)


def test_find_and_tally_read_logs_that_were_copied_appended_to_or_cut_short(log, sound, tmp_path):
    label = sound[0].label
    (tmp_path / "door.jsonl").write_bytes(log)
    once = earwitness.find(label, tmp_path)
    assert once[0].clock.startswith("2026-06-01T23:59:5") and once[0].source == "door.jsonl"
    next_day = log.replace(b"2026-06-02", b"2026-06-03").replace(b"2026-06-01", b"2026-06-02")
    (tmp_path / "longer.jsonl").write_bytes(log + next_day + b'{"type": "eve')
    assert len(earwitness.find(label, tmp_path)) == 2 * len(once)
    (tmp_path / "sounding.jsonl").write_bytes(log.splitlines(keepends=True)[0])
    assert earwitness.find(json.loads(log.splitlines()[0])["label"], tmp_path / "sounding.jsonl")
    rows = json.loads(run("tally", tmp_path / "door.jsonl", "--only", label, "-f", "json").stdout)
    assert sum(row["events"] for row in rows) == len(once)


def test_a_source_that_stalls_still_gets_statuses(monkeypatch, capsys):
    monkeypatch.setattr(live, "STATUS_SECONDS", 0.01)
    with live.LiveLog(Settings()):
        while not (printed := capsys.readouterr().out):
            time.sleep(0.01)
    status = json.loads(printed.splitlines()[0])
    assert (status["type"], status["seconds"], status["level_dbfs"]) == ("status", 0, None)


def wait_until_read(pipe):
    while fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)) != bytes(4):
        time.sleep(0.01)


def test_a_reader_that_goes_away_ends_it_quietly(listening, sound):
    listening.stdout.close()
    listening.stdin.write(HEADER + pcm(np.concatenate([sound[1], np.zeros(16000 * 5)])))
    listening.wait(timeout=300)
    assert listening.stderr.read() == b""
