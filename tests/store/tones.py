import json
from pathlib import Path

import numpy as np
import soundfile

from tests.commands import run

RATE, HOP = 16000, 0.08
HERTZ = {"dog": 500, "cough": 1000, "door slam": 2000}


def record(path, *sounds, seconds=8, title=None):
    """Each sound is a label and its start, and lasts 0.4 s."""
    samples = np.zeros(round(seconds * RATE))
    for label, start in sounds:
        samples[round(start * RATE) :][:6400] += np.sin(np.arange(6400) * 2 * np.pi * HERTZ[label] / RATE) / 4
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    form = "WAV" if Path(path).suffix == ".rec" else None
    with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16", format=form) as file:
        if title:
            file.title = title
        file.write(samples)


def stereo(path, left, right):
    for name, sounds in (("left.wav", left), ("right.wav", right)):
        record(name, *sounds)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.stack([soundfile.read(name)[0] for name in ("left.wav", "right.wav")], 1), RATE)


def ok(command):
    result = run(*command.split())
    assert result.returncode == 0, result.stderr
    return result


def counts(*paths):
    """The events of each sound, and the seconds recorded."""
    rows = json.loads(run("tally", *paths, "--by", "file", "-f", "json").stdout)
    events = {}
    for row in filter(lambda row: row["label"], rows):
        events[row["label"]] = events.get(row["label"], 0) + row["events"]
    return events, sum({row["period"]: row["recorded_seconds"] for row in rows}.values())


def reject(path, index=0):
    """As the report saves it."""
    timeline = json.loads(Path(path).read_text())
    timeline["rejected"].append(timeline["events"].pop(index))
    Path(path).write_text(json.dumps(timeline))
    return timeline
