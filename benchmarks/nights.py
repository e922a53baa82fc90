"""Does the default text of a night tell its incidents? The table of docs/results/story.md.

Usage: python benchmarks/nights.py [--data DIR] [--keep DIR] [--baseline SRC] [--show]

A night is rendered from real clips: long backgrounds, faint household noises, and ten incidents. The text is
scored as a reader would take it, from the times and the sounds that each line names.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

import earwitness
from earwitness.audio.decode import load
from earwitness.audio.mixing import at_level, looped, noise, trimmed
from earwitness.io.machine import data_folder
from earwitness.ontology.classes import ancestors, known_classes
from earwitness.ontology.phrases import phrase
from earwitness.timeline import Event, Span, Timeline
from earwitness.training.clips import Clip, read_clips

RATE = 16000
BEGINS = "2026-06-02T02:00:00"  # so that no time of day looks like an offset
INCIDENTS, NOISES = 10, 20
BACKGROUNDS = ("rain", "wind", "fan", "cricket", "stream", "washing machine", "snoring", "birdsong", "fire")
SMALL_NOISES = (
    "click",
    "rustling",
    "thud",
    "cough",
    "drawer",
    "cupboard",
    "clink",
    "scraping",
    "car passing",
)
BOUTS = ("dog", "baby crying", "cat", "thunder", "fireworks")
SCRIPTS = [
    *("siren", "glass breaking", "screaming", "gunshot", "horn", "toilet flush", "rooster", "train"),
    *("church bell", "alarm clock", "telephone ringing", "laughter", "man speaking", "blender", *BOUTS),
    *("knock+dog+footsteps+door slam", "footsteps+door slam", "glass breaking+dog", "cat+dog", "knock+dog"),
    *("door slam+engine starting", "toilet flush+tap running", "baby crying+woman speaking", "horn+dog"),
]


def render(clips: dict[str, list[Clip]], seconds: int, rng: np.random.Generator) -> tuple[np.ndarray, dict]:
    """The audio, and what is in it: each incident as a list of events, and all the other sounds."""
    audio = np.resize(noise(61 * RATE, rng.uniform(-66, -56), rng), seconds * RATE)

    def place(label: str, start: float, level_db: float, length: float = 0) -> Event:
        samples = trimmed(load(clips[label][rng.integers(len(clips[label]))].path, end=10))
        samples = at_level(looped(samples, round(length * RATE)) if length else samples, level_db)
        target = audio[round(start * RATE) :][: len(samples)]
        target += samples[: len(target)]
        return Event(label=label, start=start, end=start + len(target) / RATE)

    others, incidents, now = [], [], 0.0
    while now < seconds - 60:
        length = min(rng.uniform(0.1, 0.35) * seconds, seconds - now)
        if rng.random() < 0.6:
            others.append(place(rng.choice(BACKGROUNDS), now, rng.uniform(-46, -34), length))
        now += length
    others += [
        place(rng.choice(SMALL_NOISES), start, rng.uniform(-46, -34))
        for start in rng.uniform(0, seconds - 10, NOISES)
    ]
    slots = np.sort(rng.choice(int(seconds / 100) - 1, INCIDENTS, replace=False))
    for now, script in zip(
        100.0 * slots + rng.uniform(5, 45, INCIDENTS), rng.choice(SCRIPTS, INCIDENTS), strict=True
    ):
        labels, level_db = script.split("+"), rng.uniform(-32, -16)
        incidents.append([])
        for label in labels * (rng.integers(1, 7) if script in BOUTS else 1):
            incidents[-1].append(place(label, now, level_db + rng.uniform(-3, 3)))
            now = incidents[-1][-1].end + rng.uniform(0.5, 6)
    dumped = [[event.model_dump() for event in events] for events in (others, *incidents)]
    return audio.clip(-1, 1), {"others": dumped[0], "incidents": dumped[1:]}


def is_akin(one: str, other: str) -> bool:
    return one == other or one in ancestors(other) or other in ancestors(one)


def statements(text: str) -> list[tuple[list[float], set[str]]]:
    """The times and the sounds of each line, or of each part of the summary, that has both."""
    labels = defaultdict(set)
    for sound in known_classes():
        said = phrase(sound.label)
        for words in (sound.label, said.noun, said.clause, said.gerund):
            labels[re.sub("^an? ", "", words)].add(sound.label)
    pattern = re.compile(rf"\b(?:{'|'.join(sorted(labels, key=len, reverse=True))})\b")
    found = []
    for line in text.lower().splitlines()[2:]:
        is_row = re.match(r"\s*\d+:\d\d", line)
        for part in [line] if is_row else re.split(r"[.;] ", line):
            times = [_seconds(time) for time in re.findall(r"\d+:\d\d(?::\d\d)?(?![:\d]| in all)", part)]
            if times and (named := {label for words in pattern.findall(part) for label in labels[words]}):
                found.append((times, named))
    return found


def _seconds(time: str) -> float:
    numbers = list(map(int, time.split(":")))
    if re.match(r"0\d:", time):  # the time of day
        return 3600 * (numbers[0] - 2) + 60 * numbers[1] + sum(numbers[2:])
    return sum(number * 60**place for place, number in enumerate(reversed(numbers)))


def score(text: str, timeline: Timeline, truth: dict) -> Counter[str]:
    incidents = [[Event(**event) for event in events] for events in truth["incidents"]]
    present = [*(Event(**event) for event in truth["others"]), *(e for events in incidents for e in events)]
    said, counts = statements(text), Counter(words=len(text.split()), incidents=len(incidents))
    for events in incidents:
        is_detected = any(
            is_akin(true.label, heard.label) and heard.overlap(true) > 0
            for true in events
            for heard in timeline.events
        )
        is_told = any(
            is_akin(true.label, label) and any(abs(time - true.start) <= 60 for time in times)
            for times, named in said
            for label in named
            for true in events
        )
        counts.update(detected=is_detected, told=is_told, told_of_detected=is_told and is_detected)
    for times, named in said:
        stretch = Span(start=min(times) - 60, end=max(times) + 60)
        near = {event.label for event in present if event.overlap(stretch) >= 0}
        counts["false"] += not any(is_akin(label, true) for label in named for true in near)
    return counts


def text_of(timeline: Timeline, source: str | None) -> str:
    """What `describe` prints for these events, by this checkout or by the one at `source`."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "night.json")
        path.write_text(timeline.model_copy(update={"events_checksum": "edited"}).model_dump_json())
        command = [sys.executable, "-m", "earwitness", "describe", str(path)]
        environment = os.environ | ({"PYTHONPATH": source} if source else {})
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--split", default="test", help="tune is for trying things out")
    parser.add_argument("--nights", type=int, default=20)
    parser.add_argument("--minutes", type=int, default=40)
    parser.add_argument("--keep", type=Path, help="keep each night's events here, and use them again")
    parser.add_argument("--baseline", help="the src folder of another release, to word the same events")
    parser.add_argument("--show", action="store_true", help="print each text, and the true incidents")
    given, clips = parser.parse_args(), defaultdict(list)
    for clip in read_clips(data_folder(given.data)):
        if clip.split == given.split and len(clip.labels) == 1:
            clips[clip.labels[0]].append(clip)
    sources = {"this checkout": None} | ({"baseline": given.baseline} if given.baseline else {})
    scores = defaultdict(list)
    for night in range(given.nights):
        kept = given.keep and given.keep / f"{given.split}-{given.minutes}-{night}.json"
        if kept and kept.exists():
            truth = json.loads(kept.read_text())
        else:
            rng = np.random.default_rng([night, given.split == "test"])
            audio, truth = render(clips, 60 * given.minutes, rng)
            heard = earwitness.describe(audio, sample_rate=RATE, recorded_at=BEGINS)
            truth["timeline"] = heard.model_dump()
            if kept:
                kept.write_text(json.dumps(truth))
        timeline = Timeline(**truth["timeline"])
        for name, source in sources.items():
            scores[name].append(score(text := text_of(timeline, source), timeline, truth))
            if given.show:
                print(text)
        for events in truth["incidents"] if given.show else ():
            print(
                f"    true at 02:{int(events[0]['start'] // 60):02}:", *(e["label"] for e in events), sep="  "
            )
    print("| Text | Told, of those detected | Told, of all | False lines a night | Words: mean, most |")
    print("|---" * 5 + "|")
    for name, nights in scores.items():
        total = sum(nights, Counter())
        print(
            f"| {name} | {total['told_of_detected'] / total['detected']:.0%} of {total['detected']}"
            f" | {total['told'] / total['incidents']:.0%} of {total['incidents']}"
            f" | {total['false'] / len(nights):.1f}"
            f" | {total['words'] / len(nights):.0f}, {max(night['words'] for night in nights)} |"
        )


if __name__ == "__main__":
    main()
