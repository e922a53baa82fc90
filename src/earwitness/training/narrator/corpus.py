"""What the neural captioner learns from: people's captions, each with detected or simulated events.

No test clip is in any of it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from random import Random

from earwitness.captioning.passages import Passage, relate, replay
from earwitness.errors import EarwitnessError
from earwitness.formats.label_tables import CaptionedClip, GroundedCaption, read_captions, read_grounding
from earwitness.ontology.classes import ancestors, class_table
from earwitness.pipeline import Pipeline
from earwitness.settings import Settings
from earwitness.timeline import Event
from earwitness.training.clips import WildClip, read_wild

CLIP_SECONDS = 10.0
MISSED, BROADENED, FALSE_ALARM = 0.2, 0.2, 0.25  # the chance of each of a detector's faults

_THEN = re.compile(r"\b(?:followed by|then|before|after which)\b")
_BREAK = re.compile(r",|\b(?:and|while|as|with|when|over)\b")

Spans = list[tuple[float, float]]
# The captioner writes "a dog barks", and would learn nothing of that from "a dog is barking".
_PROGRESSIVE = re.compile(r"\b(is|are) \w+ing\b")


@dataclass(frozen=True)
class CaptionExample:
    passage: Passage
    references: list[str]


def examples_of(events: Sequence[Event], references: list[str]) -> list[CaptionExample]:
    """The clip as an example, unless nothing was heard. A longer clip gives only its first passage."""
    return [CaptionExample(passage, references) for passage in relate(replay(events))][:1]


@cache
def _cues() -> dict[str, re.Pattern[str]]:
    rows = class_table().items()
    return {label: re.compile(row["caption_pattern"]) for label, row in rows if row["caption_pattern"]}


@lru_cache(maxsize=100_000)
def labels_in(clause: str) -> list[str]:
    """The most specific built-in classes that a clause names."""
    found = [label for label, cue in _cues().items() if cue.search(clause)]
    return [label for label in found if not any(label in ancestors(other) for other in found)]


class EventSimulator:
    """Gives a caption events: with its own times from AudioGrounding, or else with borrowed ones."""

    def __init__(self, grounded: Iterable[GroundedCaption], seed: int) -> None:
        self._random = Random(seed)
        self._timed: dict[tuple[str, str], dict[str, Spans]] = {}
        self._timings: dict[str, list[Spans]] = defaultdict(list)
        for caption in grounded:
            sounds: dict[str, Spans] = defaultdict(list)
            for event in caption.events:
                for label in labels_in(event.label.lower()):
                    sounds[label].append((event.start, event.end))
            self._timed[caption.youtube_id, _letters(caption.caption)] = sounds
            for label, spans in sounds.items():
                self._timings[label].append(spans)
        self._labels = [label for label, timings in self._timings.items() for _ in timings]

    def events(self, clip: str, caption: str) -> list[Event]:
        """What a detector that misses sounds, names them too broadly and adds false ones might have given."""
        random = self._random
        sounds = [
            (label, spans, random.betavariate(3, 1))
            for label, spans in self._timed.get((clip, _letters(caption)), {}).items() or self._time(caption)
            if random.random() >= MISSED
        ]
        if random.random() < FALSE_ALARM:
            label = random.choice(random.choice([self._labels, list(_cues())]))  # common sounds, and all
            sounds.append((label, self._borrow(label), random.betavariate(1, 2)))
        events = []
        for label, spans, certainty in sounds:
            if ancestors(label) and random.random() < BROADENED:
                label = ancestors(label)[0]
            confidence = 0.4 + 0.6 * certainty
            events += [
                Event(label=label, start=start, end=end, confidence=confidence) for start, end in spans
            ]
        return events

    def _time(self, caption: str) -> Iterator[tuple[str, Spans]]:
        """Each stage of the caption takes an equal share of the clip."""
        stages = _THEN.split(caption.lower())
        share = 1 / len(stages)
        for number, stage in enumerate(stages):
            opens = number * share * CLIP_SECONDS
            clauses = (clause.strip() for clause in _BREAK.split(stage))
            for label in dict.fromkeys(label for clause in clauses for label in labels_in(clause)):
                yield (
                    label,
                    [(opens + start * share, opens + end * share) for start, end in self._borrow(label)],
                )

    def _borrow(self, label: str) -> Spans:
        return self._random.choice(
            self._timings.get(label) or self._timings[self._random.choice(self._labels)]
        )


def _letters(caption: str) -> str:
    return re.sub(r"[^a-z]", "", caption.lower())


@dataclass(frozen=True)
class Corpus:
    """Only `real` examples have the detector's events; the others' are made from a caption.

    `single` ones have that one caption as reference. `agreed` and `validation` ones have four others.
    """

    single: list[CaptionExample]
    agreed: list[CaptionExample]
    real: list[CaptionExample]
    validation: list[CaptionExample]


def read_corpus(data: Path, seed: int) -> Corpus:
    wild = read_wild(data)
    # Some real test clips stand in AudioCaps' training and validation tables, so all real clips leave those.
    real_ids = {clip.path.stem for clip in wild}
    training, validation = (
        [clip for clip in read_captions(data / "audiocaps" / name) if clip.name not in real_ids]
        for name in ("train.csv", "val.csv")
    )
    grounded = read_grounding(data / "audiogrounding" / "train.csv")
    simulator = EventSimulator((caption for caption in grounded if caption.youtube_id not in real_ids), seed)
    corpus = Corpus(
        single=_simulated(
            [clip for clip in training if not any(map(_PROGRESSIVE.search, clip.captions))], simulator
        ),
        agreed=_simulated(validation[::2], simulator),
        real=_detected([clip for clip in wild if clip.split == "train" and clip.set == "audiocaps"]),
        validation=_simulated(validation[1::2], simulator),
    )
    if not corpus.single or not corpus.validation:
        raise EarwitnessError(f"{data / 'audiocaps'}: too few captions name a sound that the detector knows")
    return corpus


def _simulated(clips: list[CaptionedClip], simulator: EventSimulator) -> list[CaptionExample]:
    """An example from each caption, with the clip's other captions as references if it has any."""
    examples = []
    for clip in clips:
        for number, caption in enumerate(clip.captions):
            others = clip.captions[:number] + clip.captions[number + 1 :]
            examples += examples_of(simulator.events(clip.name, caption), others or [caption])
    return examples


def _detected(clips: list[WildClip]) -> list[CaptionExample]:
    pipeline = Pipeline(Settings(captioner="rules", hierarchy="none"))
    heard = ((pipeline.describe(clip.path).events, list(clip.captions)) for clip in clips if clip.captions)
    return [example for events, captions in heard for example in examples_of(events, captions)]
