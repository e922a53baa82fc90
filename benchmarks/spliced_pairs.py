"""Two real recordings end to end: is the main sound of the first told before that of the second?"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
from everyday import EverydaySound, read_everyday

from earwitness.audio.decode import load
from earwitness.audio.mixing import at_level, trimmed
from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.formats.audioset import read_ontology
from earwitness.ontology.classes import known_classes
from earwitness.ontology.phrases import phrase
from earwitness.training.clips import read_clips, read_wild

LEVEL_DB = -26
LONGEST_SECONDS = 5  # of a single sound
_THEN = re.compile(r"\b(?:then|followed by)\b")


@dataclass(frozen=True)
class Take:
    """`main` finds its main sound in a caption. `heard` holds the patterns of all that it may hold."""

    path: Path
    main: re.Pattern[str]
    heard: frozenset[re.Pattern[str]]
    is_single: bool

    def samples(self) -> np.ndarray:
        samples = load(self.path)
        if self.is_single:
            samples = trimmed(samples)[: LONGEST_SECONDS * SAMPLE_RATE]
        return at_level(samples, LEVEL_DB)


def _pattern(sound: EverydaySound) -> re.Pattern[str]:
    """People's words for the sound, and the phrases of its kinds: "a car passes by" tells of an engine."""
    kinds = [phrase(kind.label) for kind in known_classes() if kind.audioset_id in sound.ids]
    phrases = [re.escape(words) for kind in kinds for words in (kind.clause, kind.gerund)]
    return re.compile("|".join([sound.pattern.pattern, *phrases]))


def takes(data: Path, splits: list[str]) -> dict[str, list[Take]]:
    """A mixture's main sound is the one that most of its references name, and at least three of the five."""
    ontology = read_ontology(data / "audioset" / "ontology.json")
    sounds = read_everyday(data / "audioset" / "everyday.csv", ontology)
    patterns = {sound: _pattern(sound) for sound in sounds}
    mixtures, singles = [], []
    for clip in read_wild(data):
        if clip.split in splits and clip.set == "audiocaps":
            votes = Counter(patterns[s] for s in sounds for text in clip.captions if s.pattern.search(text))
            labelled = {patterns[s] for s in sounds if s.ids.intersection(clip.audioset_ids)}
            for main, count in votes.most_common(1):
                if count >= 3:
                    mixtures.append(Take(clip.path, main, frozenset({*votes, *labelled}), False))
    for single in read_clips(data):
        own = [patterns[s] for s in sounds if s.ids.intersection(single.audioset_ids)]
        if single.split in splits and len(own) == 1 and single.seconds >= 1:
            singles.append(Take(single.path, own[0], frozenset(own), True))
    return {"AudioCaps clips": mixtures, "single sounds": singles}


def pairs(takes: list[Take], count: int) -> Iterator[tuple[Take, Take]]:
    """Pairs in which neither holds the other's main sound, so that the order is known."""
    random = Random(0)
    while count:
        first, second = random.sample(takes, 2)
        if first.main not in second.heard and second.main not in first.heard:
            count -= 1
            yield first, second


def verdict(captions: list[str], first: Take, second: Take) -> str:
    """By where the text first names each sound. A new sentence is a new stage; a backdrop is in them all."""
    stages: list[str] = []
    for caption in captions:
        words = re.sub(r"^(next|later), ", "", caption.lower())
        backdrop = words.split(",")[0] if words.startswith(("while ", "as ")) else ""
        stages += [f"{backdrop} {stage}" for stage in _THEN.split(words.removeprefix(backdrop))]
    places = [[at for at, stage in enumerate(stages) if take.main.search(stage)] for take in (first, second)]
    if not all(places):
        return "missed"
    one, other = places[0][0], places[1][0]
    return "in order" if one < other else "simultaneous" if one == other else "reversed"
