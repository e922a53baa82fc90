"""The examples of docs/training.md, in a Python that cannot import PyTorch."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.synthetic import write_wav

PAGE = (Path(__file__).parents[2] / "docs" / "training.md").read_text(encoding="utf-8")
COMMANDS = {words.split()[1]: words.split() for words in re.findall(r"^earwitness (train .*)$", PAGE, re.M)}
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from earwitness.cli import main; main()"


@pytest.fixture
def check(tmp_path):
    for name, text in re.findall(r"`([\w/.]+)`:\n\n```\w+\n(.*?)```", PAGE, re.S):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for name in ("gate", "rain", "dinner"):
        write_wav(tmp_path / "audio" / f"{name}.wav", np.zeros(9 * 8000), 8000)
    (tmp_path / "audio" / "mower.wav").write_text("not found")

    def run(recipe):
        before = set(tmp_path.iterdir())
        command = [sys.executable, "-c", WITHOUT_TORCH, *COMMANDS[recipe]]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert set(tmp_path.iterdir()) == before
        return done

    return run


def test_a_caption_table(check):
    done = check("captioner")
    assert done.returncode == 0, done.stderr
    assert "captions.csv: 2 of 4 clips have audio, 0.3 minutes" in done.stdout
    assert "an epoch is 3 captions with audio in 1 batches" in done.stdout
    assert "no file named after hens.wav" in done.stderr
    assert "mower.wav" in done.stderr


def test_an_event_table(check):
    done = check("sed")
    assert "events.csv: 2 of 3 clips have audio" in done.stdout
    assert "an epoch is 100 batches of 32 clips" in done.stdout


def test_a_data_set(check, tmp_path):
    assert check("hierarchy").stdout == "train: 1 recordings, 1 activities, 2 sub-activities, 2 events\n"
    assert "crossatten: an epoch is 1 activities in 1 batches" in check("multiact").stdout
    write_wav(tmp_path / "audio" / "dinner.wav", np.zeros(8000), 8000)
    done = check("multiact")
    assert done.returncode == 1
    assert "dinner.wav: lasts 1 s, but is annotated up to 8 s" in done.stderr
