"""What passes between a detector and the stages after it."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from earwitness.audio.pieces import AudioBlock, Steps
from earwitness.ontology.classes import SoundClass
from earwitness.timeline import Event


@dataclass(frozen=True)
class Frames:
    """Consecutive frames from `start` to `end` seconds; the last may be shorter than the hop.

    scores: (frames, classes), from 0 to 1.
    audible: (frames,), false in silence and faint noise, where all scores are 0.
    features: (frames, width), the built-in encoder's output; None from other detectors.
    cnn_features: (frames, width), the built-in spectrogram CNN's last stage; None from other detectors.

    `detect_channels` adds the rest. `audio` is what the detector has read since the frames before, which may
    reach past `end`. channel_scores: (channels, frames, classes), if each channel is analysed by itself.
    """

    start: float
    end: float
    hop_seconds: float
    scores: np.ndarray
    audible: np.ndarray
    features: np.ndarray | None = None
    cnn_features: np.ndarray | None = None
    audio: tuple[AudioBlock, ...] = ()
    audio_has_ended: bool = False
    channel_scores: Steps | None = None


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
class Detections:
    """The state of the events after `now` seconds of the recording.

    `closed` events are final and appear once. `open` events are still sounding, or paused for less
    than their class's gap: each comes again, longer but with the same `key`, until it is in `closed`.
    A sound that swells slowly is recognised late, so an event may start before an earlier `now`.
    `frames` are those that led to this state. The last state of a recording has none, and nothing open.
    """

    now: float
    closed: list[Event] = field(default_factory=list)
    open: list[Event] = field(default_factory=list)
    frames: Frames | None = None


class RecentFrames:
    """The last few blocks of frames, for the captioner of a passage."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._blocks: deque[Frames] = deque()

    def add(self, block: Frames) -> None:
        self._blocks.append(replace(block, audio=(), channel_scores=None))
        while self._blocks[0].end < block.start - self._seconds:
            self._blocks.popleft()

    def between(self, start: float, end: float) -> Frames | None:
        """The frames that overlap the stretch; None if it is no longer held."""
        blocks = [block for block in self._blocks if block.end > start and block.start < end]
        if not blocks:
            return None
        origin, hop = blocks[0].start, blocks[0].hop_seconds
        first = max(0, int((start - origin) / hop + 1e-6))
        last = max(first + 1, int(np.ceil((end - origin) / hop - 1e-6)))
        encoded = [block.features for block in blocks if block.features is not None]
        features = np.concatenate(encoded)[first:last] if encoded else None
        scores = np.concatenate([block.scores for block in blocks])[first:last]
        audible = np.concatenate([block.audible for block in blocks])[first:last]
        start, end = origin + first * hop, min(origin + last * hop, blocks[-1].end)
        return Frames(start, end, hop, scores, audible, features)
