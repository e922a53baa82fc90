import numpy as np
import pytest

from earwitness.formats.multiact import EPIC_CLASSES
from earwitness.timeline import Event
from earwitness.training.clips import read_clips
from earwitness.training.synthesis import Kitchen, from_elsewhere


@pytest.fixture(scope="module")
def clips(data):
    return [clip for clip in read_clips(data) if clip.split == "test"]


def test_every_class_sounds_at_its_own_time_and_nowhere_else(clips):
    events = [Event(label=label, start=2 * i + 1, end=2 * i + 2) for i, label in enumerate(EPIC_CLASSES)]
    seconds = Kitchen(clips).render(events, 88).reshape(44, 2, 16000)
    before, during = np.abs(seconds).max(axis=2).T
    assert [label for label, ratio in zip(EPIC_CLASSES, during / before, strict=True) if ratio < 2] == []


def test_the_seed_picks_the_kitchen(clips):
    events, kitchen = [Event(label="water", start=0, end=30)], Kitchen(clips, rate=24000)
    first, again, other = (kitchen.render(events, 12, seed) for seed in (1, 1, 2))
    assert first.shape == (12 * 24000,)
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_rain_and_rivers_are_elsewhere_and_taps_are_not(clips):
    labels = {label for clip in from_elsewhere(clips) for label in clip.labels}
    assert {"rain", "waves", "dog"} <= labels
    assert not labels & {"tap running", "dishes", "frying"}
