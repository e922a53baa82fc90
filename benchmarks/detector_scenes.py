"""A dog at 2 s, a man at 9 s and a flush at 15 s, rendered from held-out clips and described whole."""

import re
from collections.abc import Iterator

import numpy as np
from rendering import Placement, render

from earwitness.audio.decode import load
from earwitness.audio.mixing import trimmed
from earwitness.audio.pieces import Samples
from earwitness.captioning.relations import is_sequential
from earwitness.pipeline import Pipeline
from earwitness.settings import Settings
from earwitness.training.clips import Clip

PLAN = (("dog", 2, 4), ("man speaking", 9, 4), ("toilet flush", 15, 2))
ONSET_TOLERANCE_SECONDS = 0.6


def scene_rows(clips: list[Clip], detector: str, count: int = 40) -> Iterator[tuple]:
    pipeline, rng = Pipeline(Settings(detector=detector)), np.random.default_rng(0)
    takes = {label: [clip for clip in clips if clip.labels == (label,)] for label, _, _ in PLAN}
    found, told = [], []
    for _ in range(count):
        placements = [
            Placement(
                label,
                trimmed(load(takes[label][rng.integers(len(takes[label]))].path))[: seconds * 16000],
                start,
            )
            for label, start, seconds in PLAN
        ]
        audio, truth = render(placements, 20, rng)
        timeline = pipeline.describe(Samples(audio, 16000))
        onsets = {event.label: event.start for event in reversed(timeline.events)}
        found.append([abs(onsets.get(e.label, np.inf) - e.start) <= ONSET_TOLERANCE_SECONDS for e in truth])
        text = " ".join(caption.text for caption in timeline.captions)
        told.append(bool(re.search(r"dog.*\bman\b.*toilet", text)) and is_sequential(text))
    yield (
        f"Onsets within 0.6 s, {count} rendered scenes: dog, man, flush",
        ", ".join(f"{s:.2f}" for s in np.mean(found, 0)),
    )
    yield "Those scenes with all three found and told in order", float(np.mean(np.all(found, 1) & told))
