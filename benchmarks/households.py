"""What reviewing one day does to the next: python benchmarks/households.py [--data DIR]

A household is nine real sources in one room. Each sounds five times a day, and no take is heard on both days.
The first day is corrected in an Audacity table, which `earwitness teach` is given.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import soundfile
from rendering import Placement, render
from scipy.signal import fftconvolve

import earwitness
from earwitness.audio.decode import load
from earwitness.audio.mixing import trimmed
from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.io.machine import data_folder
from earwitness.teaching.reviews import absent_from, is_kind_of
from earwitness.timeline import UNIDENTIFIED, Event
from earwitness.training.clips import Clip, read_clips

HOUSEHOLDS, SOURCES, TIMES_A_DAY, STRANGERS = 8, 9, 5, 30
LONGEST_SECONDS = 5


def day(clips: list[Clip], room: np.ndarray, path: Path, rng: np.random.Generator) -> list[Event]:
    placements, now = [], 2.0
    for index in rng.permutation(len(clips)):
        samples = trimmed(load(clips[index].path))[: LONGEST_SECONDS * SAMPLE_RATE]
        placements.append(Placement(clips[index].labels[0], samples, now, rng.uniform(-32, -20)))
        now += len(samples) / SAMPLE_RATE + rng.uniform(3, 6)
    audio, events = render(placements, now, rng, noise_db=-55)
    audio += 0.3 * fftconvolve(audio, room / np.linalg.norm(room))[: len(audio)]
    soundfile.write(path, audio / max(1, np.abs(audio).max()), SAMPLE_RATE)
    return events


def errors(truth: list[Event], path: Path, model: Path | None) -> Counter[str]:
    heard = earwitness.describe(path, sounds=model, ignore=[UNIDENTIFIED], hierarchy="none").events
    found = [any(is_kind_of(e.label, true.label) and e.overlap(true) > 0 for e in heard) for true in truth]
    return Counter(sounds=len(truth), missed=found.count(False), false=len(absent_from(truth, heard)))


def main(data: Path, split: str) -> None:
    rng, by_source = np.random.default_rng(0), defaultdict(list)
    clips = [clip for clip in read_clips(data) if clip.split == split and len(clip.labels) == 1]
    for clip in clips:
        if clip.set != "urbansound8k":  # its clips of one source overlap
            by_source[clip.source, clip.labels].append(clip)
    sources = [takes for takes in by_source.values() if len(takes) >= 4]
    rooms, totals = sorted((data / "rooms").glob("*.flac")), defaultdict(Counter)
    for _ in range(HOUSEHOLDS):
        own = [sources[index] for index in rng.choice(len(sources), SOURCES, replace=False)]
        room = load(rooms[rng.integers(len(rooms))])[:SAMPLE_RATE]
        names, labels = {takes[0].source for takes in own}, {takes[0].labels for takes in own}
        others = [clip for clip in clips if clip.source not in names]
        days = {
            name: [takes[half::2][turn % len(takes[half::2])] for takes in own for turn in range(TIMES_A_DAY)]
            for half, name in enumerate(("first", "The next day"))
        }
        for name, is_reviewed in ("Other sources of the reviewed classes", True), ("Other classes", False):
            pool = [clip for clip in others if (clip.labels in labels) == is_reviewed]
            days[name] = [pool[index] for index in rng.permutation(len(pool))[:STRANGERS]]
        with tempfile.TemporaryDirectory() as scratch:
            audio, table, model = (Path(scratch, name) for name in ("day.wav", "day.txt", "home.sounds"))
            first = day(days.pop("first"), room, audio, rng)
            table.write_text("".join(f"{e.start}\t{e.end}\t{e.label}\n" for e in first), encoding="utf-8")
            teach = [sys.executable, "-m", "earwitness", "teach", table, "-o", model]
            subprocess.run(teach, check=True, capture_output=True)
            for name, heard in days.items():
                truth = day(heard, room, audio, rng)
                totals[name, "before"] += errors(truth, audio, None)
                totals[name, "after"] += errors(truth, audio, model)
    print("| | Sounds | Missed, before | After | False events, before | After |\n" + "|---" * 6 + "|")
    for name in days:
        cells = [totals[name, when][kind] for kind in ("missed", "false") for when in ("before", "after")]
        print(f"| {name} | {totals[name, 'before']['sounds']} | {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--split", default="test", help="tune is for trying things out")
    arguments = parser.parse_args()
    main(data_folder(arguments.data), arguments.split)
