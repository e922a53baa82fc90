"""Does the order metric tell people's captions from the same captions with their sounds swapped?

python benchmarks/order_metric.py [DATA]. The vocabulary and the rules were written on training captions.
"""

import random
import re
import sys
from pathlib import Path

from earwitness.formats.label_tables import read_grounding
from earwitness.io.machine import data_folder
from earwitness.metrics.captions import temporal_scores
from earwitness.metrics.order import named_sounds, order_against_events

data = data_folder(Path(sys.argv[1]) if sys.argv[1:] else None)
clips = read_grounding(data / "audiogrounding" / "test.csv")
rng = random.Random(0)


def swapped(caption):
    """The clauses in reverse, round the same conjunctions."""
    parts = re.split(r"( followed by | (?:and )?then | before | after )", caption)
    return "".join(reversed(parts))


def phrases(clip):
    return list(dict.fromkeys(event.label for event in clip.events))


systems = {
    "people's captions": [clip.caption for clip in clips],
    "the same, swapped": [swapped(clip.caption) for clip in clips],
    "true sounds, true order": [" then ".join(phrases(clip)) for clip in clips],
    "true sounds, shuffled": [" then ".join(rng.sample(phrases(c), len(phrases(c)))) for c in clips],
    "one constant sentence": ["a man speaks then a vehicle passes"] * len(clips),
}
print(f"{len(clips)} captions; {sum(bool(named_sounds(c.caption)) for c in clips)} name a known sound")
print(f"{'':26}{'F1_temp':>9}{'precision':>11}{'accuracy':>10}{'recall':>8}{'pairs':>7}")
for name, captions in systems.items():
    order = order_against_events(captions, [clip.events for clip in clips])
    f1_temp = temporal_scores(captions, [[clip.caption] for clip in clips])["f1_temp"]
    precision, accuracy, recall = (
        100 * order[f"order_{part}"] for part in ("precision", "accuracy", "recall")
    )
    pairs = order["order_asserted"]
    print(f"{name:26}{100 * f1_temp:9.1f}{precision:11.1f}{accuracy:10.1f}{recall:8.1f}{pairs:7}")
