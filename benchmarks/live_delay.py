"""How late live input's lines are printed, with real clips piped in at their own pace.

python benchmarks/live_delay.py [--data DIR] [--seconds 180] [--fast]

An onset's delay counts from the true start of its clip; an event's and a caption's from their end. With
--fast the audio comes as quickly as it is taken, to show memory over hours (on Linux).
"""

import argparse
import json
import os
import struct
import subprocess
import sys
import threading
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from rendering import Placement, render

from earwitness.audio.decode import load
from earwitness.io.machine import data_folder
from earwitness.ontology.classes import ancestors
from earwitness.timeline import Event
from earwitness.training.clips import read_clips

RATE = 16000
PERIOD = RATE // 8  # arecord's default
# As arecord writes it to a pipe: mono, 16 bits, and 2 GiB in place of a length.
HEADER = struct.pack("<4sI4s4sI", b"RIFF", 0x80000024, b"WAVE", b"fmt ", 16)
HEADER += struct.pack("<HHIIHH4sI", 1, 1, RATE, 2 * RATE, 2, 16, b"data", 1 << 31)
SOUNDS = ("siren", "dog", "baby crying", "knock", "glass breaking", "door slam", "man speaking", "rain")
SLOT_SECONDS, LONGEST_SCENE_SECONDS = 10, 600


def scene(data: Path, seconds: int) -> tuple[np.ndarray, list[Event]]:
    """A `test` clip of up to 6 s in each slot but the first, in which the models load."""
    rng, clips = np.random.default_rng(0), [clip for clip in read_clips(data) if clip.split == "test"]
    placements = []
    for slot in range(1, seconds // SLOT_SECONDS):
        own = [clip for clip in clips if clip.labels == (SOUNDS[slot % len(SOUNDS)],)]
        clip = own[rng.integers(len(own))]
        start = slot * SLOT_SECONDS + rng.uniform(0, 2)
        placements.append(Placement(clip.labels[0], load(clip.path, end=6), start, rng.uniform(-32, -18)))
    audio, truth = render(placements, seconds, rng)
    return (audio * 32767).astype("<i2"), truth


def resident_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def record(process: subprocess.Popen, audio: np.ndarray, seconds: int, began: float | None) -> None:
    process.stdin.write(HEADER)
    periods = seconds * RATE // PERIOD
    for index in range(1, periods + 1):
        if began:
            time.sleep(max(0, began + index * PERIOD / RATE - time.perf_counter()))
        elif index % (periods // 4) == 0:
            print(f"after {index * PERIOD / RATE:.0f} s: {resident_megabytes(process.pid):.0f} MB")
        process.stdin.write(audio.take(range((index - 1) * PERIOD, index * PERIOD), mode="wrap").tobytes())
    process.stdin.close()


def onset_delays(lines: list[dict], truth: list[Event]) -> list[float]:
    """For each clip that was named, by its class, a parent or a child, the delay of its first such onset."""
    delays = []
    for true in truth:
        own = [
            line["printed"] - true.start
            for line in lines
            if true.start - 1 <= line["start"] <= true.end
            and (
                line["label"] in (true.label, *ancestors(true.label))
                or true.label in ancestors(line["label"])
            )
        ]
        delays += own[:1]
    return delays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seconds", type=int, default=180)
    parser.add_argument("--fast", action="store_true")
    given = parser.parse_args()
    audio, truth = scene(data_folder(given.data), min(given.seconds, LONGEST_SCENE_SECONDS))
    command, lines = [sys.executable, "-m", "earwitness", "describe", "-"], defaultdict(list)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        began = time.perf_counter()
        pace = None if given.fast else began
        threading.Thread(target=record, args=(process, audio, given.seconds, pace), daemon=True).start()
        for line in map(json.loads, process.stdout):
            lines[line["type"]].append(line | {"printed": time.perf_counter() - began})
    delays = {f"of {len(truth)} clips named, from their true start": onset_delays(lines["onset"], truth)}
    delays["onsets, from their own start"] = [line["printed"] - line["start"] for line in lines["onset"]]
    for kind in ("event", "caption"):  # the end of the input closes the last ones early
        delays[f"{kind}s"] = [x["printed"] - x["end"] for x in lines[kind] if x["end"] < given.seconds - 5]
    for kind, late in () if given.fast else delays.items():
        print(
            f"{len(late)} {kind}: median {np.median(late):.1f} s, at most {max(late):.1f} s,"
            f" {np.mean(np.array(late) <= 3):.0%} within 3 s"
        )
    print(f"CPU: {sum(os.times()[2:4]) / given.seconds:.1%} of one core")


if __name__ == "__main__":
    main()
