"""Long runs of real clips, end to end, to teach and to test what is not a kitchen."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from earwitness.activities.taxonomy import read_taxonomy
from earwitness.audio.decode import load
from earwitness.audio.mel import SAMPLE_RATE
from earwitness.datasets.clips import Clip, WildClip
from earwitness.datasets.kitchen import KITCHEN_SET, LONGEST_CLIP_SECONDS
from earwitness.datasets.scenes import at_level

Recorded = Clip | WildClip


def from_elsewhere(clips: Iterable[Recorded]) -> list[Recorded]:
    """The clips with labels, none of which marks a kitchen step."""
    marks = {label for step in read_taxonomy().subactivities for mark in step.marks for label in mark}
    return [
        clip for clip in clips if clip.labels and clip.set != KITCHEN_SET and marks.isdisjoint(clip.labels)
    ]


def run_of(clips: Sequence[Recorded], seconds: float, rng: np.random.Generator) -> np.ndarray:
    """Mono 16 kHz: clips at random, each at its own level, with up to a second between them."""
    audio = np.zeros(round(seconds * SAMPLE_RATE), dtype=np.float32)
    first = 0
    while first < len(audio):
        sound = load(clips[int(rng.integers(len(clips)))].path, SAMPLE_RATE, end=LONGEST_CLIP_SECONDS)
        sound = at_level(sound, rng.uniform(-32, -22))[: len(audio) - first]
        audio[first : first + len(sound)] = sound.clip(-1, 1)
        first += len(sound) + int(rng.integers(1, SAMPLE_RATE))
    return audio


def themed_runs(clips: Sequence[Recorded], count: int, seconds: float, seed: int) -> Iterator[np.ndarray]:
    """Runs that each keep to a few classes, as a place does."""
    rng = np.random.default_rng(seed)
    by_label: dict[str, list[Recorded]] = defaultdict(list)
    for clip in clips:
        by_label[clip.labels[0]].append(clip)
    labels = sorted(by_label)
    for _ in range(count):
        theme = [by_label[labels[i]] for i in rng.integers(len(labels), size=rng.integers(1, 6))]
        yield run_of([own[i] for own in theme for i in rng.integers(len(own), size=4)], seconds, rng)
