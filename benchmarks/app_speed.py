"""How long the app takes on a large folder: python -m benchmarks.app_speed [--recordings 10000] [--keep DIR]

The folder has that many described recordings of a minute, with 15 made-up events each, and one of ten hours
with 20,000 events. Their audio files are stand-ins. CPU time is the server's, read from /proc.
"""

import argparse
import json
import os
import random
import tempfile
import time
import wave
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

import earwitness
from earwitness.store.identity import sight
from earwitness.timeline import Event, Timeline
from tests.app.running import App
from tests.export.browser import chromium
from tests.export.conftest import make_ten_hours

SOUNDS = ("dog", "man speaking", "birdsong", "crow", "car passing", "rain", "door slam", "footsteps")
QUESTIONS = ("siren", "dog", "dog then man", "birds without speech")


def save(timeline: Timeline, path: Path, frames: bytes, clock: str | None = None) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 1, 8000, 0, "NONE", ""))
        file.writeframes(frames)
    facts = {"source": path.name, "recording_id": sight(path).recording_id, "recorded_at": clock}
    Path(f"{path}.json").write_text(timeline.model_copy(update=facts).model_dump_json(), encoding="utf-8")


def fill(folder: Path, count: int) -> None:
    rng = random.Random(0)

    def event(label: str) -> Event:
        start, confidence = round(rng.uniform(0, 55), 2), round(rng.uniform(0.4, 1), 3)
        return Event(label=label, start=start, end=start + rng.uniform(0.3, 5), confidence=confidence)

    labels = ([*rng.choices(SOUNDS, k=14), "dog" if number else "siren"] for number in range(100))
    scenes = [earwitness.describe(events=list(map(event, some))) for some in labels]
    for number in range(count):
        began = datetime(2026, 6, 1) + timedelta(minutes=number)
        path = folder / f"SMA_{began:%Y%m%d_%H%M%S}.wav"
        save(scenes[number % 100], path, rng.randbytes(800), began.isoformat())
    save(earwitness.describe(make_ten_hours()), folder / "day.wav", rng.randbytes(8000 * 3600) * 10)
    earwitness.find("siren", folder)  # fills the ledger, as `describe` would have


def main(folder: Path) -> None:
    def measure(name: str, act: Callable[[], object], since: float | None = None) -> None:
        def cpu_seconds() -> float:
            fields = Path(f"/proc/{app.process.pid}/stat").read_text().split()
            return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

        cpu, began = 0 if since else cpu_seconds(), since or time.perf_counter()
        act()
        print(f"| {name} | {time.perf_counter() - began:.2f} s | {cpu_seconds() - cpu:.2f} s |", flush=True)

    print("| | Wall | Server's CPU |\n|---|---|---|")
    started = time.perf_counter()
    with App(folder) as app:
        measure("From the command to the list of recordings", lambda: app.ask(""), started)
        for question in QUESTIONS:
            measure(f"Search: {question}", lambda q=question: app.ask("search", q=q))
        measure("The list again", lambda: app.ask(""))
        measure("Counts", lambda: app.ask("counts"))
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.route("**/tile?*", lambda route: None)  # the spectrogram fills in afterwards
            address = f"{app.address}recording?name=day.wav"
            shown = page.locator("#totals:not(:empty)").wait_for

            def open_page() -> None:
                page.goto(address, wait_until="commit")
                shown()

            measure("Ten hours, in the browser", open_page)
            event = next(
                e for e in json.loads((folder / "day.wav.json").read_bytes())["events"] if not e["confirmed"]
            )
            change = {"before": {"events": [event]}, "after": {"events": [event | {"confirmed": True}]}}
            measure(
                "Saving a verdict there",
                lambda: app.ask("verdict", json.dumps(change).encode(), name="day.wav"),
            )
            measure("The list, after that change", lambda: app.ask(""))
            measure("Ten hours, before its story is worded again", open_page)
            app.ask("story", b"", name="day.wav")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recordings", type=int, default=10_000)
    parser.add_argument("--keep", type=Path, help="a folder to fill once, and use again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        chosen = arguments.keep or Path(scratch)
        if not (chosen / "day.wav.json").exists():
            chosen.mkdir(exist_ok=True)
            fill(chosen, arguments.recordings)
        main(chosen)
