"""A detector of three tones, which hears the same wherever a file is cut, joined or moved."""

import numpy as np
import pytest

from earwitness import pipeline
from earwitness.detection.frames import Frames
from earwitness.driver import run, work
from earwitness.ontology.classes import known_classes
from tests.store.tones import HERTZ, HOP, RATE


class ToneDetector:
    name, sample_rate, passes = "tones", RATE, 0

    def __init__(self):
        self.classes = [sound for sound in known_classes() if sound.label in HERTZ]

    def detect(self, blocks, *, start=0.0, live=False):
        ToneDetector.passes += 1
        samples = np.concatenate(list(blocks))
        frames = np.pad(samples, (0, -len(samples) % round(HOP * RATE))).reshape(-1, round(HOP * RATE))
        spectra = np.abs(np.fft.rfft(frames))
        scores = np.stack([spectra[:, round(HERTZ[s.label] * HOP)] > 50 for s in self.classes], 1)
        yield Frames(start, start + len(samples) / RATE, HOP, scores.astype(np.float32), scores.any(1))


@pytest.fixture
def tones(tmp_path, monkeypatch):
    """Also works in a new folder, with every job in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pipeline, "load_detector", lambda *_: ToneDetector())
    monkeypatch.setattr(ToneDetector, "passes", 0)
    monkeypatch.setattr(
        run, "run_in_processes", lambda jobs, plan, *_: (run.describe_file(job, plan) for job in jobs)
    )
    work._driver.cache_clear()
    yield ToneDetector
    work._driver.cache_clear()
