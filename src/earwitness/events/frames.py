"""What passes between a detector and the stages after it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from earwitness.events.classes import SoundClass
from earwitness.timeline import Event


@dataclass(frozen=True)
class Frames:
    """Consecutive frames from `start` to `end` seconds; the last may be shorter than the hop.

    scores: (frames, classes), from 0 to 1.
    audible: (frames,), false in silence and faint noise, where all scores are 0.
    features: (frames, width), the built-in encoder's output; None from other detectors.
    """

    start: float
    end: float
    hop_seconds: float
    scores: np.ndarray
    audible: np.ndarray
    features: np.ndarray | None = None


class Detector(Protocol):
    name: str
    sample_rate: int
    classes: Sequence[SoundClass]

    def detect(
        self, blocks: Iterable[np.ndarray], *, start: float = 0.0, live: bool = False
    ) -> Iterator[Frames]:
        """Score mono blocks of any length, the first of which begins at `start` seconds.

        The frames cover the audio once, in order and with no gap. `live` trades speed for delay.
        """


@dataclass(frozen=True)
class Heard:
    """The state of the events after `now` seconds of the recording.

    `closed` events are final and appear once. `open` events are still sounding, or paused for less
    than their class's gap: each keeps its label and start, grows, and later appears in `closed`.
    A sound that swells slowly is recognised late, so an event may start before an earlier `now`.
    The last of a recording has nothing open.
    """

    now: float
    closed: list[Event] = field(default_factory=list)
    open: list[Event] = field(default_factory=list)
