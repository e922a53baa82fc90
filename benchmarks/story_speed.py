"""CPU time and memory of a story, from events to text, as they grow: python benchmarks/story_speed.py"""

import random
import time
import tracemalloc

from earwitness.captioning.story import with_story
from earwitness.export import render
from earwitness.ontology.classes import known_classes
from earwitness.timeline import Event, Timeline, by_onset

LABELS = [sound.label for sound in known_classes()]


def made_up(count: int, seconds_apart: float, labels: list[str]) -> Timeline:
    chance, seconds = random.Random(0), count * seconds_apart
    events = [
        Event(
            label=chance.choice(labels),
            start=(start := chance.uniform(0, seconds)),
            end=start + chance.expovariate(0.5),
            confidence=chance.uniform(0.3, 1),
            level_dbfs=chance.uniform(-50, -15),
        )
        for _ in range(count)
    ]
    return Timeline(source="made up", duration=seconds + 60, events=by_onset(events))


print("| Events | 10,000 | 100,000 |\n|---|---|---|")
for name, shape in {
    "3 a second": (1 / 3, LABELS[:20]),
    "1 in 5 s": (5, LABELS),
    "1 in 30 s": (30, LABELS),
}.items():
    cells = []
    for count in (10_000, 100_000):
        timeline, began = made_up(count, *shape), time.process_time()
        render(with_story(timeline), "text")
        seconds = time.process_time() - began
        tracemalloc.start()
        render(with_story(timeline), "text")
        cells.append(f"{seconds:.1f} s, {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
        tracemalloc.stop()
    print(f"| {name} | {' | '.join(cells)} |", flush=True)
