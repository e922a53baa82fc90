"""Whether a scene gives the same events however it is saved. Scenes are rendered from held-out clips.

EARWITNESS_DATA=... python -m benchmarks.same_scene [--scenes 60]
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.rendering import Placement, render
from earwitness.audio.decode import load
from earwitness.audio.mixing import trimmed
from earwitness.audio.pieces import Samples
from earwitness.io.machine import data_folder
from earwitness.pipeline import Pipeline
from earwitness.settings import Settings
from earwitness.timeline import Event
from earwitness.training.clips import Clip, read_clips
from tests.recordings import SAVINGS

RATE, SECONDS, STARTS = 16000, 15, (1, 6, 11)
TOLERANCE_SECONDS = 0.6


def has_counterpart(event: Event, others: list[Event], shift: float = 0) -> bool:
    onsets = [other.start - shift for other in others if other.label == event.label]
    return any(abs(onset - event.start) <= TOLERANCE_SECONDS for onset in onsets)


def placed(clip: Clip, start: float, seconds: float) -> Placement:
    return Placement(clip.labels[0], trimmed(load(clip.path))[: int(seconds * RATE)], start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=60)
    count = parser.parse_args().scenes
    clips = [clip for clip in read_clips(data_folder()) if clip.split == "test" and len(clip.labels) == 1]
    pipeline = Pipeline(Settings())
    right, kept, not_new, at_end = defaultdict(list), defaultdict(list), defaultdict(list), []
    with tempfile.TemporaryDirectory() as folder:
        for scene in range(count):
            rng = np.random.default_rng(scene)  # so that no scene depends on what was found in the last
            chosen = [clips[index] for index in rng.choice(len(clips), len(STARTS))]
            placements = [placed(clip, start, 3) for clip, start in zip(chosen, STARTS, strict=True)]
            audio, truth = render(placements, SECONDS, rng)
            wide = load(Samples(audio, RATE), 48000)
            clean = pipeline.describe(Samples(wide, 48000)).events
            found = [has_counterpart(event, clean) for event in truth]
            for name, save in SAVINGS.items():
                save(Path(folder, name), wide)
                events, shift = pipeline.describe(Path(folder, name)).events, 4 * ("late" in name)
                right[name] += [
                    has_counterpart(e, events, shift) for e, was in zip(truth, found, strict=True) if was
                ]
                kept[name] += [has_counterpart(event, events, shift) for event in clean]
                not_new[name] += [has_counterpart(event, clean, -shift) for event in events]
            for clip in np.compress(found, chosen):
                last = render([placed(clip, 9.5, 0.5)], 10.002, rng)[0]
                labels = [event.label for event in pipeline.describe(Samples(last, RATE)).events]
                at_end.append((bool(labels), clip.labels[0] in labels))
    print(
        f"{len(at_end)} of {3 * count} placed sounds and {len(kept['quiet.wav'])} events in the clean scenes"
    )
    print("saved as         placed sounds kept  events kept  events not new")
    for name in SAVINGS:
        shares = [np.mean(share[name]) for share in (right, kept, not_new)]
        print("{:15}  {:18.0%}  {:11.0%}  {:14.0%}".format(name, *shares))
    heard, named = np.mean(at_end, axis=0)
    print(
        f"their first half second, as the last of a file: {heard:.0%} heard, {named:.0%} with the same label"
    )


if __name__ == "__main__":
    main()
