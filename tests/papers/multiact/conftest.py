import wave

import numpy as np
import pytest

from earwitness.formats.multiact import AnnotatedActivity, AnnotatedEvent, AnnotatedStep
from tests.splits import write_split

TAXONOMY = """\
[activities]
Build = { phrase = "the building work" }
Tidy = { phrase = "the tidying" }
[subactivities]
Saw = { phrase = "boards are sawn" }
Nail = { phrase = "nails are driven" }
Sweep = { phrase = "the floor is swept" }
Rinse = { phrase = "brushes are rinsed" }
"""
STEPS = {"Build": ["Saw", "Nail"], "Tidy": ["Sweep", "Rinse"]}
SOUNDS = {"Saw": "sawing", "Nail": "hammering", "Sweep": "scraping", "Rinse": "water"}


def activities_of(name, seconds, rng):
    """Two activities of two steps, in random order; each step has a sound of its own, three times."""
    activities, now = [], 0.0
    for number, label in enumerate(rng.permutation(list(STEPS)).tolist()):
        steps = []
        for step in rng.permutation(STEPS[label]).tolist():
            edges = np.linspace(now, now := now + seconds * rng.uniform(0.8, 1.2), 4).tolist()
            events = [
                AnnotatedEvent(
                    class_id=0, label=SOUNDS[step], start=edges[i], end=edges[i + 1] - seconds / 30
                )
                for i in range(3)
            ]
            steps.append(
                AnnotatedStep(
                    class_id=list(SOUNDS).index(step), label=step, start=edges[0], end=now, events=events
                )
            )
        text = f"Someone starts to {steps[0].label.lower()}, then goes on to {steps[1].label.lower()}."
        activities.append(
            AnnotatedActivity(
                id=f"{name}_{number}",
                recording=name,
                class_id=0,
                label=label,
                start=steps[0].start,
                end=now,
                caption=text,
                summary=f"Someone is at the {label.lower()}.",
                subactivities=steps,
            )
        )
    return activities


def write_tones(path, activities):
    samples = np.zeros(round(activities[-1].end * 16000) + 1)
    for step in (step for activity in activities for step in activity.subactivities):
        for event in step.events:
            at = np.arange(round(event.start * 16000), round(event.end * 16000))
            samples[at] = 0.3 * np.sin(2 * np.pi * 300 * 2**step.class_id * at / 16000)
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((samples * 32767).astype("<i2").tobytes())


@pytest.fixture(scope="session")
def make_workshop():
    """A data set with a taxonomy of its own: recordings by split, and about `seconds` a step."""

    def make(folder, seconds, audio=False, **splits):
        rng = np.random.default_rng(0)
        folder.mkdir(parents=True)
        (folder / "taxonomy.toml").write_text(TAXONOMY)
        for split, count in splits.items():
            recordings = {f"{split}{i}": activities_of(f"{split}{i}", seconds, rng) for i in range(count)}
            write_split(folder / split, [activity for some in recordings.values() for activity in some])
            for name in recordings if audio else ():
                write_tones(folder / "media" / split / f"{name}.WAV", recordings[name])
        return folder

    return make
