import fcntl
import json
import signal
import struct
import subprocess
import sys
import termios
import time

import numpy as np
import pytest

import earwitness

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
    assert event.label in [line.get("label") for line in lines]

    listening.stdin.write(pcm(samples))
    wait_until_read(listening.stdin)
    listening.send_signal(signal.SIGINT)
    rest = [json.loads(line) for line in listening.stdout]
    assert (listening.wait(), listening.stderr.read()) == (0, b"")
    assert any(line.get("label") == event.label and line["start"] > 5 for line in rest)


def wait_until_read(pipe):
    while fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)) != bytes(4):
        time.sleep(0.01)


def test_a_reader_that_goes_away_ends_it_quietly(listening, sound):
    listening.stdout.close()
    listening.stdin.write(HEADER + pcm(np.concatenate([sound[1], np.zeros(16000 * 5)])))
    listening.wait(timeout=300)
    assert listening.stderr.read() == b""
