"""Time and memory of `find` and `tally` on many saved timelines: the table of docs/results/archive.md.

Usage: python benchmarks/archive_speed.py [--archives 1000x100 10000x100 100000x15]
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

SOUNDS = ("dog", "man speaking", "birdsong", "crow", "car passing", "rain", "door slam", "footsteps")
SCENES, SECONDS_PER_EVENT = 100, 4
PARSE_ALL = """
import sys
from pathlib import Path
from earwitness.timeline import Timeline
for path in Path(sys.argv[1]).glob("*.json"):
    Timeline.model_validate_json(path.read_bytes())
"""
COMMANDS = {
    "Parsing every file": ("-c", PARSE_ALL),
    "The first search": ("-m", "earwitness", "find", "siren"),
    "`find siren`": ("-m", "earwitness", "find", "siren"),
    '`find "dog then man"`': ("-m", "earwitness", "find", "dog then man"),
    "`tally`": ("-m", "earwitness", "tally"),
}


def scenes(events: int) -> list[str]:
    """The JSON of random events, captions and all. One scene in a hundred has a siren."""
    from earwitness.pipeline import Pipeline
    from earwitness.settings import Settings
    from earwitness.timeline import Event, Timeline

    rng, pipeline = random.Random(0), Pipeline(Settings(captioner="rules", hierarchy="none"))
    seconds = events * SECONDS_PER_EVENT

    def event(label: str) -> Event:
        start = round(rng.uniform(0, seconds - 5), 2)
        end, confidence = round(start + rng.uniform(0.3, 5), 2), round(rng.uniform(0.4, 1), 3)
        return Event(label=label, start=start, end=end, confidence=confidence, level_dbfs=-30)

    texts = []
    for number in range(SCENES):
        labels = [*rng.choices(SOUNDS, k=events - 1), "dog" if number else "siren"]
        events = list(map(event, labels))
        timeline = pipeline.from_timeline(Timeline(source="NAME", duration=seconds, events=events))
        texts.append(
            timeline.model_copy(update={"recorded_at": "CLOCK", "recording_id": "ID"}).model_dump_json(
                indent=2
            )
        )
    return texts


def measured(*arguments: str) -> str:
    process = subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return f"{usage.ru_utime + usage.ru_stime:.2f} s, {usage.ru_maxrss / 1024:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--archives", nargs="+", default=["1000x100", "10000x100", "100000x15"], help="Timelines x events."
    )
    parser.add_argument("--keep", type=Path, help="Leave the archives in this folder.")
    arguments = parser.parse_args()
    print("| Timelines | Events in each |", " | ".join(COMMANDS), "|")
    with tempfile.TemporaryDirectory() as scratch:
        for size in arguments.archives:
            count, events = map(int, size.split("x"))
            with ProcessPoolExecutor(
                1
            ) as apart:  # a command's peak memory counts that of the process that starts it
                texts, folder = apart.submit(scenes, events).result(), Path(arguments.keep or scratch, size)
            folder.mkdir(parents=True)
            for number in range(count):
                began = datetime(2026, 6, 1) + timedelta(seconds=number * events * SECONDS_PER_EVENT)
                name = f"SMA0001_{began:%Y%m%d_%H%M%S}.wav"
                text = texts[number % SCENES].replace("NAME", name).replace("CLOCK", began.isoformat())
                Path(folder, f"{name}.json").write_text(
                    text.replace('"ID"', f'"{number:032x}"'), encoding="utf-8"
                )
            cells = (measured(*command, str(folder)) for command in COMMANDS.values())
            print(f"| {count:,} | {events} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
