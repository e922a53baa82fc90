import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import soundfile

from earwitness.audio.decode import load


@pytest.fixture(scope="session")
def scene(example):
    return load(example)


@pytest.fixture
def folder(tmp_path, scene):
    """Four recordings, the largest first: a.wav, day 2/b.WAV, day 2/c.dat and a.flac."""
    (tmp_path / "in" / "day 2").mkdir(parents=True)
    for name, seconds, format in [
        ("a.wav", 5, "WAV"),
        ("day 2/b.WAV", 4.5, "WAV"),
        ("day 2/c.dat", 4, "WAV"),
        ("a.flac", 3, "FLAC"),
    ]:
        soundfile.write(tmp_path / "in" / name, scene[: int(16000 * seconds)], 16000, format=format)
    return tmp_path / "in"


class Trouble:
    """Drives faults/sitecustomize.py, which every process started with `env` loads."""

    def __init__(self, folder):
        self.folder = folder
        path = os.pathsep.join([str(Path(__file__).with_name("faults")), os.environ.get("PYTHONPATH", "")])
        self.env = os.environ | {"PYTHONPATH": path.rstrip(os.pathsep), "TROUBLE": str(folder)}
        self.started = []

    def start(self, *arguments):
        command = [sys.executable, "-m", "earwitness", "describe", *map(str, arguments)]
        self.started.append(subprocess.Popen(command, env=self.env, stderr=subprocess.PIPE, text=True))
        return self.started[-1]

    def hang_once_on(self, name):
        (self.folder / f"hang {name}").touch()

    def hanging_process(self):
        self.wait_until(lambda: (self.folder / "hanging").exists())
        return int((self.folder / "hanging").read_text())

    def wait_until(self, holds):
        deadline = time.monotonic() + 300
        while not holds():
            assert time.monotonic() < deadline
            assert self.started[-1].poll() in (None, -9), self.started[-1].stderr.read()
            time.sleep(0.05)


@pytest.fixture
def trouble(tmp_path):
    (tmp_path / "trouble").mkdir()
    yield (trouble := Trouble(tmp_path / "trouble"))
    for process in trouble.started:
        with process:
            process.kill()
