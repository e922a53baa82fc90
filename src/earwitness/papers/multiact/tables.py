"""The paper's Tables 2 to 5, as Markdown: train what is missing, and give each table as it is complete."""

import tomllib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from earwitness.errors import EarwitnessError
from earwitness.metrics import external
from earwitness.metrics.captions import caption_scores
from earwitness.metrics.titles import title
from earwitness.ontology.taxonomy import Level, read_taxonomy
from earwitness.papers.multiact import runtime
from earwitness.papers.multiact.captioning import CueParts, Target, cue, described, true_parts
from earwitness.papers.multiact.classification import class_shares
from earwitness.papers.multiact.corpus import Recording
from earwitness.papers.multiact.detection import tiles
from earwitness.papers.multiact.experiment import Experiment
from earwitness.papers.multiact.options import Options
from earwitness.papers.multiact.sequence import constant_error
from earwitness.papers.multiact.task import Scores
from earwitness.timeline import Span
from earwitness.training.baselines import typical_text
from earwitness.training.reporting import markdown_table, percent

CONTEXTS = {"2": 2, "3": 3, "4": 4, "6": 6, "8": 8, "Full": None}
NO_INPUT, PAPER = "no input", "the paper: real audio"
NOTE = """\
Preset {preset}, seed {seed}; percentages. Models learn from the train split. Epochs, and the row or column
marked *, are chosen by {folds}-fold cross-validation over train and validation, so only the evaluation rows
played no part in any choice. Rendered audio and annotated events are other inputs than the paper's: no figure
from them reproduces one of its figures."""


class Row(NamedTuple):
    """`scores` are fractions by split and column. The `chosen` column is marked."""

    level: str
    model: str
    input_name: str
    scores: dict[str, Scores]
    chosen: str = ""


class Tables:
    def __init__(self, options: Options, *, meteor: bool = False) -> None:
        self.options, self.meteor = options, meteor
        if meteor:  # Without Java, fail now and not after the training.
            external.meteor(["a tap runs"], [["a tap runs"]])
        each = (replace(options, features=k, output=options.output / k) for k in (options.features, "events"))
        self.experiments = {own.input_name: Experiment(own) for own in dict.fromkeys(each)}
        first = self.experiments[options.input_name]
        self.train, self.held_out, self.taxonomy = first.split("train"), first.held_out, first.source.taxonomy
        if not self.held_out:
            raise EarwitnessError(f"{options.data}: tables need a validation or an evaluation split")

    def __iter__(self) -> Iterator[str]:
        yield NOTE.format_map(vars(self.options))
        columns = "top_1 top_5 mpca map mauc"
        yield self._table(2, "Classification, with the boundaries given", columns, self._classification())
        yield self._table(3, "Detection mAP, by IoU", "0.1 0.2 0.3 0.4 0.5 mean", self._detection())
        heading = "Activity error rate by training context (lower is better)"
        yield self._table(4, heading, " ".join(CONTEXTS), self._sequence())
        yield self._table(5, "Captions and summaries", "bleu_1 bleu_4 meteor rouge_l cider_d", self._text())

    def _baseline(self, score: Callable[..., Scores], *arguments: Any) -> dict[str, Scores]:
        return {split: score(self.train, held, *arguments) for split, held in self.held_out.items()}

    def _classification(self) -> Iterator[Row]:
        """Scores are named as "event.top_1". There are too few activities for a top-5."""
        found = []
        for input_name, experiment in self.experiments.items():
            if experiment.source.kind != "events":
                found.append(("linear", input_name, experiment.train("event-classifier").scores))
            rivals = {name: experiment.train(name.lower()) for name in ("Atten", "CrossAtten")}
            best = max(rivals, key=lambda name: rivals[name].validation_score or 0)
            found += [(name + "*" * (name == best), input_name, one.scores) for name, one in rivals.items()]
        for model, input_name, scores in [*found, ("class shares", NO_INPUT, self._baseline(class_shares))]:
            for level in dict.fromkeys(key.split(".")[0] for some in scores.values() for key in some):
                own = {
                    split: {k.removeprefix(f"{level}."): v for k, v in some.items() if k != "activity.top_5"}
                    for split, some in scores.items()
                }
                yield Row(level, model, input_name, own)

    def _detection(self) -> Iterator[Row]:
        levels: dict[str, Level] = {"event": "events", "sub-activity": "subactivities"}
        for name, level in levels.items():
            for input_name, experiment in self.experiments.items():
                if level != "events" or experiment.source.kind != "events":
                    trained = experiment.train(f"{name.replace('-', '')}-detector")
                    yield Row(name, "ActionFormer", input_name, trained.scores)
            yield Row(name, "even tiles", NO_INPUT, self._baseline(tiles, level))

    def _sequence(self) -> Iterator[Row]:
        for input_name, experiment in self.experiments.items():
            rivals = {name: experiment.train("sequence", context) for name, context in CONTEXTS.items()}
            scores = {s: {name: one.scores[s]["aer"] for name, one in rivals.items()} for s in self.held_out}
            best = max(rivals, key=lambda name: rivals[name].validation_score or 0)
            yield Row("sub-activity", "Conformer-CTC", input_name, scores, best)
        for name, known in (("from train", self.train), ("with hindsight", None)):
            errors = {split: constant_error(known or held, held) for split, held in self.held_out.items()}
            scores = {split: dict.fromkeys(CONTEXTS, error) for split, error in errors.items()}
            yield Row("sub-activity", f"one sequence, {name}", NO_INPUT, scores)

    def _text(self) -> Iterator[Row]:
        targets: tuple[Target, ...] = ("caption", "summary")
        predicted = {name: _predicted_parts(experiment) for name, experiment in self.experiments.items()}
        for target in (target for target in targets if described(self.train, target)):
            for input_name, experiment in self.experiments.items():
                yield from self._written(target, experiment, predicted[input_name])
            yield from self._without_audio(target)

    def _written(
        self, target: Target, experiment: Experiment, predicted: dict[int, CueParts]
    ) -> Iterator[Row]:
        trained, input_name = experiment.train(target), experiment.options.input_name

        def write(recording: Recording, activity: Any, parts: CueParts) -> str:
            return trained.task.write(trained.model, recording.pooled(trained.task.pool), activity, parts)

        writers: dict[str, Callable[..., str]] = {
            "rule, predicted cue": lambda r, a: cue(self.taxonomy, "subactivities", predicted[id(a)]),
            "hierarchical, predicted cue": lambda r, a: write(r, a, predicted[id(a)]),
            f"hierarchical, {'true' if self.options.cue else 'no'} cue": lambda r, a: write(
                r, a, true_parts(a)
            ),
        }
        for model, writer in writers.items():
            if self.options.cue or model != "hierarchical, predicted cue":
                yield Row(target, model, input_name, self._text_scores(target, writer, experiment.held_out))

    def _without_audio(self, target: Target) -> Iterator[Row]:
        scores = self._text_scores(
            target, lambda _, a: cue(self.taxonomy, "subactivities", true_parts(a)), self.held_out
        )
        yield Row(target, "rule, true cue", "annotated steps", scores)
        typical = typical_text([text for *_, text in described(self.train, target)])
        yield Row(
            target,
            "one training text",
            NO_INPUT,
            self._text_scores(target, lambda *_: typical, self.held_out),
        )

    @torch.no_grad()
    def _text_scores(
        self, target: Target, write: Callable[..., str], splits: dict[str, Any]
    ) -> dict[str, Scores]:
        scores = {}
        for split, recordings in splits.items():
            if rows := described(recordings, target):
                texts = [write(r, activity) for r, activity, _ in rows], [[text] for *_, text in rows]
                scores[split] = caption_scores(*texts) | (
                    {"meteor": external.meteor(*texts)} if self.meteor else {}
                )
        return scores

    def _table(self, number: int, heading: str, columns: str, ours: Iterator[Row]) -> str:
        keys, rows = columns.split(), []
        published = tomllib.loads(Path(__file__).with_name("published.toml").read_text(encoding="utf-8"))
        for row in published[str(number)] if self.taxonomy == read_taxonomy() else ():
            scores = {s: {k: v / 100 for k, v in zip(keys, row[s], strict=True)} for s in self.held_out}
            rows.append(Row(row["level"], row["model"], PAPER, scores))
        rows += ours
        levels = [row.level for row in rows]
        lines = [
            [
                split,
                *row[:3],
                *(percent(row.scores.get(split, {}).get(k)) + "*" * (k == row.chosen) for k in keys),
            ]
            for split in self.held_out
            for row in sorted(rows, key=lambda row: levels.index(row.level))
        ]
        header = ["Split", "Level", "Model", "Input", *map(title, keys)]
        return f"### Table {number}. {heading}\n\n{markdown_table(header, lines, 4).rstrip()}"


@torch.no_grad()
def _predicted_parts(experiment: Experiment) -> dict[int, CueParts]:
    """What `describe` would find within each held-out activity (by id()), given only its start and end."""
    hierarchy = runtime.TrainedHierarchy(experiment.options.output)
    parts: dict[int, CueParts] = {}
    for recording in (recording for held in experiment.held_out.values() for recording in held):
        track, given = recording.track, recording.events if experiment.source.kind == "events" else []
        events = hierarchy.find_events(track, track.end, given, given)
        steps = hierarchy.find_subactivities(track, track.end, events)
        for activity in recording.activities:
            own: list[Any] = runtime.inside(steps, span := Span(start=activity.start, end=activity.end))
            [(label, _)] = hierarchy.name_activities(track, own or [span], events, [slice(None)])
            parts[id(activity)] = label, own, runtime.inside(events, span)
    return parts
