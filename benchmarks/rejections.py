"""Is a rejected event gone from the same audio? python benchmarks/rejections.py [--data DIR]

A reel of real clips is described. Twenty of its events are rejected one at a time, the five longest among
them, and each is taught alone. The reel is then described with that model, cut by 3.03 s and 6 dB quieter.
The baseline is the same altered reel with no model.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import soundfile

import earwitness
from earwitness.audio.decode import load
from earwitness.audio.mixing import at_level, noise
from earwitness.io.machine import data_folder
from earwitness.teaching.reviews import are_related, is_kind_of
from earwitness.timeline import UNIDENTIFIED, Event
from earwitness.training.clips import read_clips, read_wild

RATE, CUT_SECONDS, GAIN = 16000, 3.03, 0.5
CLIPS, SCENES, REJECTIONS, LONGEST = 16, 6, 20, 5


def reel(data: Path, split: str, rng: np.random.Generator) -> np.ndarray:
    """Single sounds and mixtures with pauses between, and two runs of one class that last half a minute."""
    clips = [clip for clip in read_clips(data) if clip.split == split and clip.labels]
    wild = [row for row in read_wild(data) if row.split == split]
    groups = [
        [pool[at]] for pool, n in ((clips, CLIPS), (wild, SCENES)) for at in rng.permutation(len(pool))[:n]
    ]
    for label in ("rain", "engine"):
        pool = [clip for clip in clips if is_kind_of(clip.labels[0], label)]
        groups.append([pool[at] for at in rng.permutation(len(pool))[:7]])
    parts = [np.zeros(5 * RATE)]
    for at in rng.permutation(len(groups)):
        parts += [at_level(load(each.path, end=10), rng.uniform(-30, -20)) for each in groups[at]]
        parts.append(np.zeros(int(rng.uniform(1, 3) * RATE)))
    samples = np.concatenate(parts)
    return (samples + noise(len(samples), -60, rng)).clip(-1, 1).astype(np.float32)


def main(data: Path, split: str, seed: int) -> None:
    rng = np.random.default_rng(seed)
    samples = reel(data, split, rng)
    altered = GAIN * samples[round(CUT_SECONDS * RATE) :]

    def heard(model: Path | None) -> list[Event]:
        events = earwitness.describe(altered, sample_rate=RATE, sounds=model, hierarchy="none").events
        moved = ({"start": event.start + CUT_SECONDS, "end": event.end + CUT_SECONDS} for event in events)
        return [
            e.model_copy(update=times)
            for e, times in zip(events, moved, strict=True)
            if e.label != UNIDENTIFIED
        ]

    def holds(events: list[Event], wanted: Event) -> bool:
        return any(event.label == wanted.label and event.overlap(wanted) > 0 for event in events)

    with tempfile.TemporaryDirectory() as folder:
        soundfile.write(audio := Path(folder, "reel.wav"), samples, RATE)
        timeline, untaught = earwitness.describe(audio, hierarchy="none"), heard(None)
        named = sorted((e for e in timeline.events if e.label != UNIDENTIFIED), key=lambda e: -e.seconds)
        chosen = named[:LONGEST] + [named[LONGEST:][at] for at in rng.permutation(len(named) - LONGEST)]
        gone = baseline = others = lost = 0
        for event in chosen[:REJECTIONS]:
            lists = {"events": [each for each in timeline.events if each is not event], "rejected": [event]}
            (review := Path(folder, "reel.wav.json")).write_text(
                timeline.model_copy(update=lists).model_dump_json()
            )
            after = heard(earwitness.teach(review, Path(folder, "my.sounds"), fresh=True).path)
            gone, baseline = gone + (not holds(after, event)), baseline + (not holds(untaught, event))
            elsewhere = [e for e in untaught if are_related(e.label, event.label) and e.overlap(event) < -1]
            others, lost = others + len(elsewhere), lost + sum(not holds(after, each) for each in elsewhere)
            if holds(after, event):
                print(f"still there: {event.label}, {event.start:.1f} to {event.end:.1f} s")
    print(f"A reel of {timeline.duration:.0f} s; the longest rejected event lasts {named[0].seconds:.0f} s")
    print(f"Gone: {gone} of {REJECTIONS}; with no teaching {baseline}")
    print(f"Events of a related class elsewhere in the reel that went too: {lost} of {others}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--split", default="test", help="tune is for trying things out")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    main(data_folder(arguments.data), arguments.split, arguments.seed)
