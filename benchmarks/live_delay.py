"""How long after its end each event and caption is printed, with audio piped in at its own pace.

python benchmarks/live_delay.py [--seconds 120] [--fast]

With --fast the audio comes as quickly as it is taken, to show memory over hours (on Linux).
"""

import argparse
import json
import os
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np

from earwitness.audio.decode import load

EXAMPLE = Path(__file__).parents[1] / "examples" / "yard.ogg"
RATE = 16000
PERIOD = RATE // 8  # arecord's default
HEADER = struct.pack(
    "<4sI4s4sIHHIIHH4sI",
    b"RIFF",
    0x80000024,
    b"WAVE",
    b"fmt ",
    16,
    1,
    1,
    RATE,
    2 * RATE,
    2,
    16,
    b"data",
    1 << 31,
)


def resident_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def record(process: subprocess.Popen, scene: np.ndarray, seconds: int, began: float | None) -> None:
    process.stdin.write(HEADER)
    periods = seconds * RATE // PERIOD
    for index in range(1, periods + 1):
        if began:
            time.sleep(max(0, began + index * PERIOD / RATE - time.perf_counter()))
        elif index % (periods // 4) == 0:
            print(f"after {index * PERIOD / RATE:.0f} s: {resident_megabytes(process.pid):.0f} MB")
        process.stdin.write(scene.take(range((index - 1) * PERIOD, index * PERIOD), mode="wrap").tobytes())
    process.stdin.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--fast", action="store_true")
    given = parser.parse_args()
    scene = (load(EXAMPLE).clip(-1, 1) * 32767).astype("<i2")
    command = [sys.executable, "-m", "earwitness", "describe", "-"]
    delays: dict[str, list[float]] = {"event": [], "caption": []}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        began = time.perf_counter()
        pace = None if given.fast else began
        threading.Thread(target=record, args=(process, scene, given.seconds, pace), daemon=True).start()
        for told in map(json.loads, process.stdout):
            if told["end"] < given.seconds - 5:  # the end of the input closes the last ones early
                delays[told["type"]].append(time.perf_counter() - began - told["end"])
    for kind, late in () if given.fast else delays.items():
        print(
            f"{len(late)} {kind}s: median {np.median(late):.1f} s after their end, at most {max(late):.1f} s"
        )
    print(f"CPU: {sum(os.times()[2:4]) / given.seconds:.1%} of one core")


if __name__ == "__main__":
    main()
