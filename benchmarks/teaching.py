"""How well three examples teach a sound that `teach` never saw: python benchmarks/teaching.py [--data DIR]

A trial teaches three sounds of different families, then listens to two new takes of each and to unrelated
recordings. The baseline names the sound whose examples have the nearest average spectrum, if it is near
enough; its threshold is set on these very trials, to raise as many false alarms on single sounds as `teach`.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rendering import Placement, render

from earwitness.audio.decode import load
from earwitness.audio.mixing import at_level, looped, trimmed
from earwitness.audio.spectra import SAMPLE_RATE, spectrum
from earwitness.io.machine import data_folder
from earwitness.ontology.classes import ancestors
from earwitness.teaching.examples import Examples, Take
from earwitness.teaching.learning import Learner, hear
from earwitness.teaching.matching import Template, unit
from earwitness.teaching.teach import events_with
from earwitness.training.clips import Clip, read_clips, read_wild

TRIALS = 150
UNRELATED_A_TRIAL = 6
# These are heard everywhere, so only scenes of them are sure not to hold a taught sound.
EVERYWHERE = {"speech", "music", "vehicle", "engine", "animal", "wind", "rain", "crowd"}


def families(labels: Iterable[str]) -> set[str]:
    return {[label, *ancestors(label)][-1] for label in labels}


class Recording:
    """Heard once, and played back as a detector to every trial."""

    def __init__(self, samples: np.ndarray, kinds: set[str]) -> None:
        self.frames, self.spectrum, self.kinds = hear(samples), average_spectrum(samples), kinds

    def labels(self, templates: list[Template]) -> set[str]:
        return {event.label for event in events_with(templates, self.frames)}


@dataclass
class Sound:
    templates: list[Template]
    spectrum: np.ndarray
    kinds: set[str]
    is_outside: bool
    takes: dict[str, list[Recording]]


def average_spectrum(samples: np.ndarray) -> np.ndarray:
    power = np.square(spectrum(samples)).mean(axis=0)[1:].reshape(-1, 4).mean(axis=1)
    levels = np.log(power + power.max() * 1e-4 + 1e-20)
    return unit(levels - levels.mean())


def taught(clips: list[Clip], scenes: list[tuple[set[str], np.ndarray]], rng: np.random.Generator) -> Sound:
    audio = [load(clips[index].path) for index in rng.permutation(len(clips))[:5]]
    label = f"taught {clips[0].source} {clips[0].labels}"
    examples = Examples({label: [Take(str(number), take) for number, take in enumerate(audio[:3])]})
    templates = Learner(examples).templates()
    kinds, takes = families(clips[0].labels) or {clips[0].source}, defaultdict(list)
    backdrops = [samples for own, samples in scenes if own <= EVERYWHERE - kinds]
    for take in audio[3:]:
        seconds = len(trimmed(take)) / SAMPLE_RATE + 2
        scene, _ = render(
            [Placement(label, take, rng.uniform(0.5, 1.5))], seconds, rng, rng.uniform(-60, -42)
        )
        backdrop = at_level(looped(backdrops[rng.integers(len(backdrops))], len(scene)), -34)
        for name, samples in (
            ("as recorded", take),
            ("in noise", scene),
            ("over other sounds", scene + backdrop),
        ):
            takes[name].append(Recording(samples, kinds))
    typical = unit(np.mean([average_spectrum(take) for take in audio[:3]], axis=0))
    return Sound(templates, typical, kinds, not clips[0].labels, takes)


def trials(
    sounds: list[Sound], unrelated: dict[str, list[Recording]], rng: np.random.Generator
) -> dict[str, list]:
    """For each condition: the true label, the labels heard, the baseline's label and its similarity."""
    results, done = defaultdict(list), 0
    while done < TRIALS:
        three = [sounds[index] for index in rng.choice(len(sounds), 3, replace=False)]
        kinds = set().union(*(sound.kinds for sound in three))
        if len(kinds) < sum(len(sound.kinds) for sound in three):
            continue
        done += 1
        cases = [(name, s, take) for s in three for name, takes in s.takes.items() for take in takes]
        for name, pool in unrelated.items():
            apart = [recording for recording in pool if not recording.kinds & kinds]
            cases += [(name, None, apart[index]) for index in rng.permutation(len(apart))[:UNRELATED_A_TRIAL]]
        labels = [sound.templates[0].label for sound in three]
        for name, sound, recording in cases:
            heard = recording.labels([template for sound in three for template in sound.templates])
            near = [float(sound.spectrum @ recording.spectrum) for sound in three]
            result = (sound and sound.templates[0].label, heard, labels[np.argmax(near)], max(near))
            results[name].append(result)
            if sound and sound.is_outside:
                results[f"{name}, outside the class list"].append(result)
    return results


def report(results: dict[str, list]) -> None:
    def taught_only(heard: set[str]) -> set[str]:
        return {label for label in heard if label.startswith("taught ")}

    singles = results["unrelated single sounds"]
    alarms = np.mean([bool(taught_only(heard)) for _, heard, _, _ in singles])
    bar = np.quantile([similarity for *_, similarity in singles], 1 - alarms)
    print(f"{'':50}{'cases':>6}{'right':>7}{'and no built-in':>16}{'baseline':>9}")
    for name, rows in sorted(results.items()):
        right = np.mean([taught_only(heard) == {truth} - {None} for truth, heard, _, _ in rows])
        alone = f"{np.mean([heard == {truth} for truth, heard, _, _ in rows]):.3f}" if rows[0][0] else ""
        baseline = np.mean(
            [(guess if similarity > bar else None) == truth for truth, _, guess, similarity in rows]
        )
        print(f"{name:50}{len(rows):6}{right:7.3f}{alone:>16}{baseline:9.3f}", flush=True)


def main(data: Path, split: str) -> None:
    rng = np.random.default_rng(0)
    by_source, by_class = defaultdict(list), defaultdict(dict)
    for clip in read_clips(data):
        # UrbanSound8K's clips of one source overlap, so they are no new takes.
        if clip.split == split and clip.set != "urbansound8k":
            by_source[clip.source, clip.labels].append(clip)
            if clip.set == "esc50" and clip.labels:
                by_class[clip.labels][clip.source] = clip
    wild = [row for row in read_wild(data) if row.split == split]
    wild = [
        (wild[index], load(wild[index].path)[: 10 * SAMPLE_RATE]) for index in rng.permutation(len(wild))[:80]
    ]
    scenes = [(families(row.labels), samples) for row, samples in wild]
    unrelated = {
        "unrelated real mixtures": [Recording(samples, families(row.labels)) for row, samples in wild]
    }
    for title, groups in (
        ("Takes of one source", [clips for clips in by_source.values() if len(clips) >= 4]),
        ("Each clip from another source (ESC-50)", [[*c.values()] for c in by_class.values() if len(c) >= 4]),
    ):
        sounds = [taught(clips, scenes, rng) for clips in groups]
        unrelated["unrelated single sounds"] = [
            take for sound in sounds for take in sound.takes["as recorded"]
        ]
        kinds = set().union(*(sound.kinds for sound in sounds))
        outside = sum(sound.is_outside for sound in sounds)
        print(f"\n{title}: {len(sounds)} sounds of {len(kinds)} families; {outside} outside the list")
        report(trials(sounds, unrelated, rng))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--split", default="test", help="tune is for trying things out")
    arguments = parser.parse_args()
    main(data_folder(arguments.data), arguments.split)
