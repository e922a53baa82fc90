"""Precision and recall of `find` on real clips, beside a search of the captions: see docs/results/find.md.

Usage: python benchmarks/find_accuracy.py [--data FOLDER] [--detector NAME] [--split test]
"""

import argparse
import re
from collections.abc import Callable
from itertools import permutations
from pathlib import Path

from everyday import read_everyday

import earwitness
from earwitness.captioning.relations import kind_of
from earwitness.formats.audioset import read_ontology
from earwitness.io.machine import data_folder
from earwitness.ontology.words import SoundWords
from earwitness.search.find import matches_in
from earwitness.search.query import parse
from earwitness.timeline import Event
from earwitness.training.clips import WildClip, read_wild

# The groups of everyday.csv are typed as they are named, except those that are wider than their name.
TYPED = {
    "applause": "applause or clapping",
    "livestock": "farm animal",
    "engine": "engine or road vehicle",
    "drawer": "drawer or cupboard or door",
    "vacuum": "vacuum or hair dryer",
    "drill": "power tool",
    "saw": "sawing or chainsaw",
}
Question = tuple[WildClip, tuple[str, ...], bool]  # a clip, one sound or two in order, and the truth


def row(name: str, questions: list[Question], answer: Callable[[WildClip, tuple[str, ...]], bool]) -> None:
    said = [truth for clip, sounds, truth in questions if answer(clip, sounds)]
    right, true = sum(said), sum(truth for *_, truth in questions)
    precision = f"{right / len(said):.0%} of {len(said):,}" if said else "none found"
    print(f"| {name} | {precision} | {right / true:.0%} of {true} | {2 * right / (len(said) + true):.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--detector", default="built-in")
    parser.add_argument("--split", nargs="+", default=["test"])
    arguments = parser.parse_args()
    data = data_folder(arguments.data)
    ontology = read_ontology(data / "audioset" / "ontology.json")
    everyday = {sound.group: sound for sound in read_everyday(data / "audioset" / "everyday.csv", ontology)}
    wild = [clip for clip in read_wild(data) if clip.split in arguments.split]
    clips = [clip for clip in wild if clip.events or (clip.set == "audiocaps" and clip.captions)]
    heard = earwitness.describe([clip.path for clip in clips], detector=arguments.detector, hierarchy="none")
    timelines = {clip.path: timeline for clip, timeline in zip(clips, heard, strict=True)}
    words = SoundWords()

    def marked(clip: WildClip, name: str) -> list[Event]:
        sound = everyday[name]
        return [
            event
            for event in clip.events
            if (
                ontology.ids[event.label] in sound.ids
                if event.label in ontology.ids
                else sound.pattern.search(event.label)
            )
        ]

    def mentions(clip: WildClip, name: str) -> int:
        return sum(bool(everyday[name].pattern.search(caption)) for caption in clip.captions)

    singles: list[Question] = [
        (clip, (name,), mentions(clip, name) >= 2)
        for clip in clips
        for name in everyday
        if len(clip.captions) > 1 and mentions(clip, name) != 1
    ]
    pairs: list[Question] = []
    for clip in (clip for clip in clips if clip.events):
        events = {name: marked(clip, name) for name in everyday}
        # A sound that captions mention but nobody timed can be judged neither way.
        judged = [name for name in everyday if events[name] or not mentions(clip, name)]
        for first, second in permutations(judged, 2):
            both = ((one, other) for one in events[first] for other in events[second])
            truth = any(a.start <= b.start and kind_of(a, b) == "sequential" for a, b in both)
            pairs.append((clip, (first, second), truth))
    present = [question for question in pairs if all(marked(question[0], name) for name in question[1])]
    queries = {
        sounds: parse(" then ".join(TYPED.get(name, name) for name in sounds), words)
        for sounds in {sounds for _, sounds, _ in singles + pairs}
    }

    def found(clip: WildClip, sounds: tuple[str, ...]) -> bool:
        return bool(matches_in(timelines[clip.path], queries[sounds]))

    def searched(clip: WildClip, sounds: tuple[str, ...], by_pattern: bool) -> bool:
        text = " ".join(caption.text for caption in timelines[clip.path].captions).lower()
        for name in sounds:
            hit = everyday[name].pattern.search(text) if by_pattern else re.search(name, text)
            if not hit:
                return False
            text = text[hit.end() :]
        return True

    tasks = {"One sound": singles, "Two in order": pairs, "Two in order, both present": present}
    for task, questions in tasks.items():
        print(f"\n{task}: {len(questions):,} questions, {len({clip.path for clip, *_ in questions})} clips\n")
        print("| Search | Precision | Recall | F1 |\n| --- | --- | --- | --- |")
        row("`find`", questions, found)
        row("captions, for the word", questions, lambda *asked: searched(*asked, by_pattern=False))
        row(
            "captions, for a pattern of synonyms", questions, lambda *asked: searched(*asked, by_pattern=True)
        )
        row("always yes", questions, lambda *_: True)


if __name__ == "__main__":
    main()
