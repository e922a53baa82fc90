"""The paper's Tables 2 to 5, as Markdown: train what is missing, and give each table as it is complete."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from earwitness.errors import EarwitnessError
from earwitness.formats.multiact import events_of
from earwitness.metrics import external
from earwitness.metrics.captions import caption_scores
from earwitness.ontology.taxonomy import Level, read_taxonomy
from earwitness.papers.multiact import runtime
from earwitness.papers.multiact.heads import Scores, Target, cue
from earwitness.papers.multiact.store import Trained
from earwitness.papers.multiact.training import presets
from earwitness.papers.multiact.training.caption import described, references
from earwitness.papers.multiact.training.classify import class_shares
from earwitness.papers.multiact.training.corpus import Recording
from earwitness.papers.multiact.training.recipes import Experiment, Options
from earwitness.papers.multiact.training.timing import constant_scores, tiles
from earwitness.timeline import Subactivity
from earwitness.training.baselines import typical_text
from earwitness.training.reporting import markdown_table, percent

CONTEXTS = (2, 3, 4, 6, 8, None)
NO_INPUT, PAPER = "no input", "the paper: real audio"
NOTE = """\
Preset {preset}, seed {seed}; percentages. Models learn from the train split. Epochs, and the row or column
marked *, are chosen by {folds}-fold cross-validation over train and validation, so only the evaluation rows
played no part in any choice. Rendered audio and annotated events are other inputs than the paper's: no figure
from them reproduces one of its figures."""

CueParts = tuple[str, list[Any], list[Any]]
"""What a cue is made from: an activity's label, its sub-activities and its events."""
PartsByActivity = dict[tuple[str, str], CueParts]
Writer = Callable[[str, Sequence[CueParts]], list[str]]
"""From a split's name and the cue parts of its activities, to their texts."""


@dataclass(frozen=True)
class ScoreRow:
    """`scores` are fractions by split and column. The `chosen` column, or "model", is marked."""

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
        kinds = dict.fromkeys([options.features, "events"])
        self.experiments = [
            Experiment(replace(options, features=kind, output=options.output / kind)) for kind in kinds
        ]
        self.train, self.held_out = self.experiments[0].split("train"), self.experiments[0].held_out
        if not self.held_out:
            raise EarwitnessError(f"{options.data}: tables need a validation or an evaluation split")

    def __iter__(self) -> Iterator[str]:
        yield NOTE.format_map(vars(self.options))
        columns = {"top_1": "Top-1", "top_5": "Top-5", "mpca": "mPCA", "map": "mAP", "mauc": "mAUC"}
        title = "Table 2. Classification, with the boundaries given"
        yield self._table(title, columns, self._classification(), presets.CLASSIFICATION)
        columns = {iou: f"IoU {iou}" for iou in ("0.1", "0.2", "0.3", "0.4", "0.5")} | {"mean": "Mean"}
        yield self._table("Table 3. Detection mAP", columns, self._detection(), presets.DETECTION)
        columns = {str(context): str(context or "Full") for context in CONTEXTS}
        title = "Table 4. Activity error rate by training context (lower is better)"
        yield self._table(title, columns, self._sequence(), presets.SEQUENCE)
        columns = {"bleu_1": "BLEU-1", "bleu_4": "BLEU-4", "meteor": "METEOR"}
        columns |= {"rouge_l": "ROUGE-L", "cider_d": "CIDEr"}
        yield self._table("Table 5. Captions and summaries", columns, self._text(), presets.TEXT)

    def _baseline(self, score: Callable[..., Scores], *arguments: Any) -> dict[str, Scores]:
        return {split: score(self.train, held, *arguments) for split, held in self.held_out.items()}

    def _classification(self) -> Iterator[ScoreRow]:
        def row(
            level: str, model: str, input_name: str, scores: dict[str, Scores], chosen: str = ""
        ) -> ScoreRow:
            own = {
                split: {key.partition(".")[2]: value for key, value in some.items() if key.startswith(level)}
                for split, some in scores.items()
            }
            if level == "activity":
                own = {split: some | {"top_5": math.nan} for split, some in own.items()}
            return ScoreRow(level, model, input_name, own, chosen)

        for experiment in self.experiments:
            input_name = experiment.options.input_name
            if experiment.source.kind != "events":
                yield row("event", "linear", input_name, experiment.train("event-classifier").scores)
            rivals = {name: experiment.train(name.lower()) for name in ("Atten", "CrossAtten")}
            best = max(rivals, key=lambda name: rivals[name].validation_score or 0)
            for name, trained in rivals.items():
                for level in ("sub-activity", "activity"):
                    yield row(level, name, input_name, trained.scores, "model" * (name == best))
        shares = self._baseline(class_shares)
        for level in ("event", "sub-activity", "activity"):
            yield row(level, "class shares", NO_INPUT, shares)

    def _detection(self) -> Iterator[ScoreRow]:
        levels: dict[str, Level] = {"event": "events", "sub-activity": "subactivities"}
        for name, level in levels.items():
            for experiment in self.experiments:
                if level != "events" or experiment.source.kind != "events":
                    trained = experiment.train(f"{name.replace('-', '')}-detector")
                    yield ScoreRow(name, "ActionFormer", experiment.options.input_name, trained.scores)
            yield ScoreRow(name, "even tiles", NO_INPUT, self._baseline(tiles, level))

    def _sequence(self) -> Iterator[ScoreRow]:
        for experiment in self.experiments:
            rivals = {str(context): experiment.train("sequence", context) for context in CONTEXTS}
            scores = {s: {key: one.scores[s]["aer"] for key, one in rivals.items()} for s in self.held_out}
            best = max(rivals, key=lambda key: rivals[key].validation_score or 0)
            yield ScoreRow("sub-activity", "Conformer-CTC", experiment.options.input_name, scores, best)
        for name, known in (("from train", self.train), ("with hindsight", None)):
            errors = {s: constant_scores(known or held, held) for s, held in self.held_out.items()}
            scores = {s: dict.fromkeys(map(str, CONTEXTS), one["aer"]) for s, one in errors.items()}
            yield ScoreRow("sub-activity", f"one sequence, {name}", NO_INPUT, scores)

    def _text(self) -> Iterator[ScoreRow]:
        targets: tuple[Target, ...] = ("caption", "summary")
        true = {
            (recording.name, activity.id): (activity.label, activity.subactivities, events_of([activity]))
            for held in self.held_out.values()
            for recording in held
            for activity in recording.activities
        }
        predicted = [_predict(experiment) for experiment in self.experiments]
        for target in targets:
            if not described(self.train, target):
                continue
            for experiment, own in zip(self.experiments, predicted, strict=True):
                input_name, write = (
                    experiment.options.input_name,
                    partial(_written, experiment, experiment.train(target)),
                )
                yield self._scored(target, "rule, predicted cue", input_name, self._rule, own)
                cues = {"predicted": own, "true": true} if experiment.options.cue else {"no": true}
                for name, parts in cues.items():
                    yield self._scored(target, f"hierarchical, {name} cue", input_name, write, parts)
            yield self._scored(target, "rule, true cue", "annotated steps", self._rule, true)
            typical = partial(_repeated, typical_text([text for (text,) in references(self.train, target)]))
            yield self._scored(target, "one training text", NO_INPUT, typical, true)

    def _scored(
        self, target: Target, model: str, input_name: str, write: Writer, parts: PartsByActivity
    ) -> ScoreRow:
        scores = {}
        for split, held in self.held_out.items():
            if wanted := references(held, target):
                texts = write(split, [parts[r.name, activity.id] for r, activity in described(held, target)])
                scores[split] = caption_scores(texts, wanted)
                if self.meteor:
                    scores[split]["meteor"] = external.meteor(texts, wanted)
        return ScoreRow(target, model, input_name, scores)

    def _rule(self, split: str, parts: Sequence[CueParts]) -> list[str]:
        taxonomy = self.experiments[0].source.taxonomy
        return [cue(taxonomy, "subactivities", label, [s.label for s in steps]) for label, steps, _ in parts]

    def _table(
        self, title: str, columns: dict[str, str], ours: Iterator[ScoreRow], paper: presets.Published
    ) -> str:
        rows = list(ours)
        if self.experiments[0].source.taxonomy == read_taxonomy():
            rows[:0] = [_published_row(labels, figures, list(columns)) for labels, figures in paper.items()]
        levels = list(dict.fromkeys(row.level for row in rows))
        lines = []
        for split in self.held_out:
            for row in sorted(rows, key=lambda row: levels.index(row.level)):
                figures = row.scores.get(split, {})
                cells = [percent(figures.get(key)) + "*" * (key == row.chosen) for key in columns]
                lines.append(
                    [split, row.level, row.model + "*" * (row.chosen == "model"), row.input_name, *cells]
                )
        header = ["Split", "Level", "Model", "Input", *columns.values()]
        return f"### {title}\n\n{markdown_table(header, lines, 4).rstrip()}"


def _published_row(
    labels: Sequence[str], figures: Sequence[Sequence[float | None]], keys: list[str]
) -> ScoreRow:
    scores = {
        split: {key: value / 100 for key, value in zip(keys, values, strict=True) if value is not None}
        for split, values in zip(("validation", "evaluation"), figures, strict=True)
    }
    return ScoreRow(labels[0], labels[1], PAPER, scores)


def _predict(experiment: Experiment) -> PartsByActivity:
    """What `describe` would find within each held-out activity, given only its start and end."""
    hierarchy, parts = runtime.load_hierarchy(experiment.options.output), {}
    recordings: list[Recording] = [recording for held in experiment.held_out.values() for recording in held]
    with torch.no_grad():
        for recording in recordings:
            track, given = recording.track, recording.events if experiment.source.kind == "events" else []
            events = hierarchy.find_events(track, track.end, given, given)
            steps = hierarchy.find_subactivities(track, track.end, events)
            for activity in recording.activities:
                own = runtime.inside(steps, activity)
                whole = [Subactivity(label="", start=activity.start, end=activity.end)]
                label, _ = hierarchy.name_activities(track, own or whole, events, [slice(None)])[0]
                parts[recording.name, activity.id] = label, own, runtime.inside(events, activity)
    return parts


@torch.no_grad()
def _written(experiment: Experiment, trained: Trained, split: str, parts: Sequence[CueParts]) -> list[str]:
    return trained.head.write_all(
        trained.model, experiment.split(split), [trained.head.cue(*one) for one in parts]
    )


def _repeated(text: str, split: str, parts: Sequence[CueParts]) -> list[str]:
    return [text] * len(parts)
