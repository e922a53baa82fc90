import numpy as np
import pytest

from earwitness.teaching.examples import View
from earwitness.teaching.matching import unit

teaching = pytest.importorskip("earwitness.training.few_shot")


def test_the_space_brings_views_of_a_new_sound_together(monkeypatch):
    monkeypatch.setattr(teaching, "DIMENSIONS", 8)
    rng = np.random.default_rng(0)
    sounds = rng.normal(size=(150, 8))

    def heard(take):
        """Eight features name the sound, and 24 only the room."""
        return np.tile(np.r_[sounds[take] + rng.normal(0, 0.1, 8), rng.normal(size=24)], (4, 1))

    views = [View(take, heard(take), np.arange(4) > 1) for take in range(100) for _ in range(3)]
    space = teaching.fit(views, [str(take) for take in range(100)], [heard(0)], rng)
    first, second = (np.array([heard(take)[0] for take in range(100, 150)]) for _ in range(2))

    def matched(place):
        return np.mean((unit(place(first)) @ unit(place(second)).T).argmax(axis=1) == np.arange(50))

    assert matched(space.apply) > 0.9 and matched(np.asarray) < 0.4
