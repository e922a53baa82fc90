"""Processor time, wall time and peak memory of whole processes, start-up included.

python benchmarks/detector_speed.py [--data FOLDER] [HOURS ...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np

from earwitness.audio.decode import load
from earwitness.io.machine import data_folder
from earwitness.training.clips import WildClip, read_wild

RATE = 44100
PIECE_SECONDS = 10
PIECES = 60
PRODUCT = [sys.executable, "-m", "earwitness", "describe"]
CALL = "import sys, earwitness; earwitness.describe(sys.argv[2], detector=sys.argv[1])"
PEER = [sys.executable, str(Path(__file__).with_name("yamnet.py"))]
# A process inherits its parent's peak memory, so the command is started from a small one.
_METER = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
    "use = resource.getrusage(resource.RUSAGE_CHILDREN); print(use.ru_utime + use.ru_stime, use.ru_maxrss)"
)


def run(command: list[str], path: Path) -> tuple[float, float]:
    """CPU seconds of all threads, and peak megabytes. Only the peer gets its BLAS held to one thread."""
    environment = {
        name: value for name, value in os.environ.items() if not name.endswith(("_NUM_THREADS", "BYTECODE"))
    }
    output = subprocess.check_output(
        [sys.executable, "-S", "-c", _METER, *command, path],
        env=environment | ({"OPENBLAS_NUM_THREADS": "1"} if command == PEER else {}),
    )
    seconds, kilobytes = map(float, output.split())
    return seconds, kilobytes / 1024


def measure(path: Path, repeats: int, detector: str) -> list[str]:
    """Medians of the command, the Python call and the peer. They take turns, as a machine's speed drifts."""

    def timed(command: list[str]) -> tuple[float, ...]:
        began = time.monotonic()
        return *run(command, path), time.monotonic() - began

    commands = [*PRODUCT, "--detector", detector], [sys.executable, "-c", CALL, detector], PEER
    medians = np.median([list(map(timed, commands)) for _ in range(repeats)], axis=0)
    return [f"{cpu:.2f} s ({wall:.2f} s), {megabytes:.0f} MB" for cpu, megabytes, wall in medians]


def write_audio(path: Path, pieces: list[np.ndarray], count: int) -> None:
    """Stereo at 44.1 kHz, going round `pieces` until there are `count`."""
    codec = path.suffix[1:]
    # With its bit reservoir, PyAV 19.2 fails to write stereo MP3 at this rate.
    options = {"compression_level": "2"} if codec == "flac" else {"b": "128k", "reservoir": "0"}
    bare = {"write_xing": "0", "id3v2_version": "0"} if codec == "mp3" else {}
    with av.open(path, "w", options=bare) as container:
        stream = container.add_stream(codec, RATE, options, layout="stereo")
        for piece in islice(cycle(pieces), count):
            frame = av.AudioFrame.from_ndarray(piece, format="s16", layout="stereo")
            frame.sample_rate = RATE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def speed_rows(clips: list[WildClip], lengths_hours: list[float], detector: str) -> Iterator[tuple]:
    if not lengths_hours:
        return
    mono = (np.resize(load(clip.path, RATE), PIECE_SECONDS * RATE).clip(-1, 1) for clip in clips[:PIECES])
    pieces = [(np.stack([x, 0.7 * np.roll(x, 20)], 1) * 30000).astype(np.int16).reshape(1, -1) for x in mono]
    with tempfile.TemporaryDirectory() as scratch:
        flac, mp3 = Path(scratch, "a.flac"), Path(scratch, "a.mp3")
        write_audio(flac, pieces, 1)
        yield "A 10 s clip from a cold start", *measure(flac, 5, detector)
        write_audio(mp3, pieces, PIECES)
        ten_minutes = mp3.read_bytes()
        for hours in lengths_hours:
            count = round(hours * 3600 / PIECE_SECONDS)
            write_audio(flac, pieces, count)
            mp3.write_bytes(ten_minutes * (count // PIECES))  # MP3 frames can be laid end to end
            for path in flac, mp3:
                name = f"{hours:g} h of 44.1 kHz stereo {path.suffix[1:].upper()}"
                yield name, *measure(path, 3 if hours <= 1 else 1, detector)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--detector", default="built-in")
    parser.add_argument("hours", type=float, nargs="*", default=[1, 10])
    arguments = parser.parse_args()
    tests = [clip for clip in read_wild(data_folder(arguments.data)) if clip.split == "test"]
    print("| CPU (wall), peak memory | Command | Python | YAMNet |\n|---|---|---|---|")
    for cells in speed_rows(tests, arguments.hours, arguments.detector):
        print(f"| {' | '.join(cells)} |", flush=True)
