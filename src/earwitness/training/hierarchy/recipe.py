"""`earwitness train hierarchy`, from the data set to the model's folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from earwitness.activities.model import FILE_NAME
from earwitness.activities.recognise import Recogniser
from earwitness.audio.decode import Source
from earwitness.audio.pieces import Samples
from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.errors import EarwitnessError, UsageError
from earwitness.formats.multiact import EPIC_CLASSES, events_of, find_dataset
from earwitness.io.writes import write_text
from earwitness.ontology.taxonomy import Taxonomy
from earwitness.pipeline import Pipeline
from earwitness.settings import Settings
from earwitness.timeline import Activity, Event, Subactivity, within
from earwitness.training.clips import Clip, WildClip, read_clips, read_wild
from earwitness.training.hierarchy.fit import AnnotatedRecording, fit
from earwitness.training.hierarchy.scores import answer, no_input_answers, score
from earwitness.training.recordings import Recordings, read_annotations, taxonomy_of
from earwitness.training.reporting import with_progress
from earwitness.training.synthesis import Kitchen, from_elsewhere, themed_runs

RUNS_ELSEWHERE = 100
RUN_SECONDS = 60.0
LEARNING_SPLITS = ("train", "validation")
RENDERED_STEP_SECONDS = 45.0

Examples = list[AnnotatedRecording]


class EventFinder:
    """The events that `describe` finds: in a data set's recordings, in rendered kitchens, and elsewhere."""

    def __init__(self, detector: str = "built-in", sounds: Path | None = None) -> None:
        settings = Settings(detector=detector, sounds=sounds, captioner="rules", hierarchy="none")
        self._pipeline = Pipeline(settings)

    def events_in(self, source: Source) -> list[Event]:
        return self._pipeline.describe(source).events

    def recorded(self, examples: Examples, folder: Path) -> Examples:
        pairs = list(zip(examples, Recordings(folder).whole([one.name for one in examples]), strict=True))
        return [replace(one, events=self.events_in(path)) for one, path in with_progress(pairs, "listening")]

    def rendered(self, examples: Examples, clips: list[Clip], seed: int, varied: bool = False) -> Examples:
        kitchen, heard = Kitchen(clips, varied=varied), []
        for number, one in enumerate(with_progress(examples, "listening to rendered kitchens"), seed):
            samples = Samples(kitchen.render(one.events, one.duration, number), kitchen.rate)
            heard.append(replace(one, events=self.events_in(samples)))
        return heard

    def elsewhere(self, clips: Sequence[Clip | WildClip], seed: int) -> Examples:
        runs = themed_runs(from_elsewhere(clips), RUNS_ELSEWHERE, RUN_SECONDS, seed)
        found = (self.events_in(Samples(run, SAMPLE_RATE)) for run in with_progress(runs, "listening"))
        return [AnnotatedRecording("elsewhere", events) for events in found]


def read_examples(dataset: Path, splits: Sequence[str], taxonomy: Taxonomy) -> Examples:
    examples = []
    for name, _, activities in read_annotations(dataset, splits, taxonomy):
        steps = [Subactivity(**vars(step)) for one in activities for step in one.subactivities]
        wholes = [Activity(**vars(one)) for one in activities]
        sequences = [[step.label for step in one.subactivities] for one in activities]
        examples.append(AnnotatedRecording(name, events_of(activities), steps, wholes, sequences))
    return examples


def condensed(example: AnnotatedRecording, step_seconds: float) -> AnnotatedRecording:
    """A short copy to render: the middle `step_seconds` of each step, end to end."""
    events, steps, now = [], [], 0.0
    for step in example.steps:
        seconds = min(step.end - step.start, step_seconds)
        first = (step.start + step.end - seconds) / 2
        for event in within(example.events, [(first, first + seconds)])[0]:
            start, end = now + event.start - first, now + event.end - first
            events.append(Event(label=event.label, start=start, end=end))
        steps.append(Subactivity(label=step.label, start=now, end=now + seconds))
        now += seconds
    return AnnotatedRecording(example.name, events, steps)


def train(
    dataset: Path, output: Path, audio: Path | None, clips: Path | None, finder: EventFinder, seed: int
) -> tuple[Examples, dict[str, float], dict[str, float]]:
    """Returns the training recordings, and the model's and the baseline's scores on any evaluation split.

    Nothing is chosen on validation, so the model learns from that too.
    """
    dataset = find_dataset(dataset)
    if not (dataset / "train").is_dir():
        raise EarwitnessError(f"{dataset}: no train folder here; `earwitness annotate build` makes one")
    if output.exists() and not output.is_dir():
        raise EarwitnessError(f"{output}: is a file, and a model is a folder")
    taxonomy = taxonomy_of(dataset)
    annotated = read_examples(dataset, LEARNING_SPLITS, taxonomy)
    held_out = read_examples(dataset, ["evaluation"], taxonomy)
    if not any(example.steps for example in annotated):
        raise EarwitnessError(f"{dataset}: no sub-activities are annotated, so there is nothing to learn")
    if not audio and not any(example.steps and example.events for example in annotated):
        raise EarwitnessError(f"{dataset}: no events are annotated: give the recordings with --audio")
    heard, elsewhere = [], []
    if clips and any(event.label not in EPIC_CLASSES for one in annotated for event in one.events):
        raise UsageError(f"--clips renders EPIC-SOUNDS events, and {dataset} has others")
    if audio:
        everything = finder.recorded([*annotated, *held_out], audio)
        heard, held_out = everything[: len(annotated)], everything[len(annotated) :]
    if clips:
        singles = [clip for clip in read_clips(clips) if clip.split != "test"]
        brief = [condensed(one, RENDERED_STEP_SECONDS) for one in annotated]
        heard += finder.rendered(brief, singles, seed, varied=True)
        wild = [clip for clip in read_wild(clips) if clip.split == "train"]
        elsewhere = finder.elsewhere([*singles, *wild], seed)
    model = fit(annotated, taxonomy, heard, elsewhere, seed)
    write_text(output / FILE_NAME, model.model_dump_json() + "\n")
    if not any(example.steps for example in held_out):
        return annotated, {}, {}
    answers = [answer(Recogniser(model, ""), example) for example in held_out]
    return annotated, score(answers), score(no_input_answers(annotated, held_out))
