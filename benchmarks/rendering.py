"""Short scenes rendered from clips, so that every onset is known. Tests and examples use them too."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from earwitness.audio.mixing import at_level, noise, trimmed
from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.timeline import Event


@dataclass(frozen=True)
class Placement:
    """A clip from `start` seconds on, with its loud parts at `level_db` (RMS, dBFS)."""

    label: str
    samples: np.ndarray
    start: float
    level_db: float = -22.0


def render(
    placements: Sequence[Placement], seconds: float, rng: np.random.Generator, noise_db: float = -60.0
) -> tuple[np.ndarray, list[Event]]:
    """Mono 16 kHz audio over pink noise, and one event for each clip, from its first sound to its last."""
    audio = noise(round(seconds * SAMPLE_RATE), noise_db, rng)
    events = []
    for placed in sorted(placements, key=lambda placed: placed.start):
        first = round(placed.start * SAMPLE_RATE)
        samples = at_level(trimmed(placed.samples), placed.level_db)[: max(0, len(audio) - first)]
        if len(samples):
            audio[first : first + len(samples)] += samples
            events.append(
                Event(label=placed.label, start=placed.start, end=(first + len(samples)) / SAMPLE_RATE)
            )
    return audio / max(1.0, float(np.abs(audio).max())), events
