"""The tables of docs/results/activities.md: python benchmarks/hierarchy.py [--data FOLDER] [PART...]"""

import argparse
import time
import tracemalloc
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from earwitness.activities.recognise import Recogniser
from earwitness.audio.pieces import Samples
from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.io.machine import data_folder
from earwitness.loading import load_hierarchy
from earwitness.ontology.classes import ancestors
from earwitness.timeline import Activity, Event, Subactivity
from earwitness.training.clips import read_clips, read_wild
from earwitness.training.hierarchy.fit import AnnotatedRecording, fit
from earwitness.training.hierarchy.recipe import EventFinder, read_examples
from earwitness.training.hierarchy.scores import TITLES, Answer, answer, no_input_answers, score
from earwitness.training.recordings import taxonomy_of
from earwitness.training.synthesis import Recorded, from_elsewhere, run_of

FOLDS = 5
STREET = {"vehicle", "engine", "horn", "siren", "power tool", "footsteps", "children playing", "crowd"}


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def print_scores(columns: dict[str, list[Answer]]) -> None:
    scores = [score(answers) for answers in columns.values()]
    rows = [[title, *(f"{100 * one[name]:.1f}" for one in scores)] for name, title in TITLES.items()]
    print_table(["%", *columns], rows)


def examples(data: Path, *splits: str) -> list[AnnotatedRecording]:
    return read_examples(data / "multiact", splits, taxonomy_of(data / "multiact"))


def evaluation(data: Path, built_in: Recogniser) -> None:
    """The shipped model on the evaluation split; its audio is rendered with clips that no model has heard."""
    held_out = examples(data, "evaluation")
    rendered = EventFinder().rendered(
        held_out, [clip for clip in read_clips(data) if clip.split == "test"], seed=100
    )
    print_scores(
        {
            "Annotated events": [answer(built_in, one) for one in held_out],
            "Rendered audio": [answer(built_in, one) for one in rendered],
            "No input": no_input_answers(examples(data, "train", "validation"), held_out),
        }
    )


def folds(data: Path, built_in: Recogniser) -> None:
    """Out of fold by recording, from annotated events, with the recipe less its audio."""
    recordings = sorted(examples(data, "train", "validation"), key=lambda one: -one.duration)
    validation = {one.name for one in examples(data, "validation")}
    found, guessed = [], []
    for fold in range(FOLDS):
        held_out = recordings[fold::FOLDS]
        rest = sorted((one for one in recordings if one not in held_out), key=lambda one: one.name)
        recogniser = Recogniser(fit(rest, built_in.model.taxonomy), "")
        found += [answer(recogniser, one) for one in held_out]
        guessed += no_input_answers(rest, held_out)
    print_scores(
        {
            "Validation": [one for one in found if one.truth.name in validation],
            "Validation, no input": [one for one in guessed if one.truth.name in validation],
            "All 15": found,
            "All 15, no input": guessed,
        }
    )


def real_runs(data: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Real clips of the test splits, end to end."""
    rng = np.random.default_rng(0)
    singles = [clip for clip in read_clips(data) if clip.split == "test"]
    elsewhere = from_elsewhere(singles)

    def of(clips: Sequence[Recorded], *labels: str) -> list[Recorded]:
        return [c for c in clips if any({label, *ancestors(label)} & {*labels} for label in c.labels)]

    water, plates = of(singles, "tap running", "washing up"), of(singles, "dishes")
    yield "Taps, washing up and plates", run_of([*water, *plates], 480, rng)
    yield "Plates over a tap", run_of(of(singles, "tap running"), 240, rng) + run_of(plates, 240, rng)
    themes = {"Street": STREET, "Animals": {"animal"}, "Speech": {"speech"}}
    for name, labels in themes.items():
        yield name, run_of(of(elsewhere, *labels), 300, rng)
    yield "All three", run_of(of(elsewhere, *set().union(*themes.values())), 600, rng)
    yield "Rain, rivers and waves", run_of(of(elsewhere, "rain", "stream", "waves"), 300, rng)
    wild = from_elsewhere(clip for clip in read_wild(data) if clip.split == "test")
    yield "YouTube and Freesound, not kitchens", run_of(wild, 900, rng)


def real(data: Path, built_in: Recogniser) -> None:
    def share(spans: Sequence[Activity | Subactivity], seconds: float) -> str:
        return f"{100 * sum(span.end - span.start for span in spans) / seconds:.0f}"

    finder, rows = EventFinder(), []
    for name, audio in real_runs(data):
        seconds = len(audio) / SAMPLE_RATE
        found = built_in.build(finder.events_in(Samples(audio, SAMPLE_RATE)), seconds)
        washing = [step for step in found.subactivities if step.label == "WashScrub"]
        rows.append([name, f"{seconds / 60:.0f}", share(found.activities, seconds), share(washing, seconds)])
    print_table(["Real clips", "Minutes", "% in an activity", "% WashScrub"], rows)


def speed(data: Path, built_in: Recogniser) -> None:
    """The worst case: a kitchen throughout. Ten rendered minutes are heard, and their events repeated."""
    first = examples(data, "train")[0]
    piece = AnnotatedRecording(first.name, [event for event in first.events if event.end < 600])
    finder, clips = EventFinder(), read_clips(data)
    heard = finder.rendered([piece], clips, seed=0)[0].events
    audio = Samples(run_of(clips, 600, np.random.default_rng(0)), SAMPLE_RATE)
    began = time.process_time()
    finder.events_in(audio)
    rest_per_hour = 6 * (time.process_time() - began)
    rows = []
    for hours in (1, 10):
        events = [
            Event(label=event.label, start=event.start + 600 * i, end=event.end + 600 * i)
            for i in range(6 * hours)
            for event in heard
        ]
        began = time.process_time()
        built_in.build(events, 3600 * hours)
        seconds = time.process_time() - began
        tracemalloc.start()
        built_in.build(events, 3600 * hours)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        added = 100 * seconds / (rest_per_hour * hours)
        rows.append([f"{hours}", f"{len(events)}", f"{seconds:.2f}", f"{added:.1f}", f"{peak / 2**20:.0f}"])
    print_table(["Hours", "Events", "CPU seconds", "% added to describe", "Peak MB"], rows)


PARTS = {part.__name__: part for part in (evaluation, folds, real, speed)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    for name in arguments.parts or PARTS:
        PARTS[name](data_folder(arguments.data), load_hierarchy())
