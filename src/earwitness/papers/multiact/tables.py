"""The paper's Tables 2 to 5, as Markdown: train what is missing, and give each table as it is complete."""

import tomllib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch

from earwitness.errors import EarwitnessError
from earwitness.formats.multiact import TEXT_FIELDS
from earwitness.metrics import external
from earwitness.metrics.captions import caption_scores
from earwitness.metrics.evaluate import title
from earwitness.metrics.evaluate.inputs import inside
from earwitness.ontology.taxonomy import read_taxonomy
from earwitness.papers.multiact import classification, detection, runtime, sequence
from earwitness.papers.multiact.captioning import CueParts, cue, described, true_parts
from earwitness.papers.multiact.corpus import Options
from earwitness.papers.multiact.experiment import Experiment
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
    scores: dict[str, dict[str, float]]
    chosen: str = ""


class Tables:
    def __init__(self, options: Options, *, meteor: bool = False) -> None:
        self.options, self.meteor = options, meteor
        if meteor:  # Without Java, fail now and not after the training.
            external.meteor(["a tap runs"], [["a tap runs"]])
        kinds = dict.fromkeys((options.features, "events"))
        each = (options.model_copy(update={"features": k, "output": options.output / k}) for k in kinds)
        self.experiments = {own.input_name: Experiment(own) for own in each}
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

    def _baseline(self, score: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        return {split: score(self.train, held, *arguments) for split, held in self.held_out.items()}

    def _classification(self) -> Iterator[Row]:
        for input_name, experiment in self.experiments.items():
            if experiment.source.kind != "events":
                yield from _by_level("linear", input_name, experiment.train("event-classifier").scores)
            rivals = {name: experiment.train(name.lower()) for name in ("Atten", "CrossAtten")}
            for name, task in rivals.items():
                yield from _by_level(name + "*" * (name == _best(rivals)), input_name, task.scores)
        yield from _by_level("class shares", NO_INPUT, self._baseline(classification.class_shares))

    def _detection(self) -> Iterator[Row]:
        for name, level in {"event": "events", "sub-activity": "subactivities"}.items():
            for input_name, experiment in self.experiments.items():
                if level != experiment.source.kind:
                    task = experiment.train(f"{name.replace('-', '')}-detector")
                    yield Row(name, "ActionFormer", input_name, task.scores)
            yield Row(name, "even tiles", NO_INPUT, self._baseline(detection.tiles, level))

    def _sequence(self) -> Iterator[Row]:
        for input_name, experiment in self.experiments.items():
            rivals = {name: experiment.train("sequence", context) for name, context in CONTEXTS.items()}
            scores = {s: {name: one.scores[s]["aer"] for name, one in rivals.items()} for s in self.held_out}
            yield Row("sub-activity", "Conformer-CTC", input_name, scores, _best(rivals))
        for name, known in (("from train", self.train), ("with hindsight", None)):
            errors = {s: sequence.constant_error(known or held, held) for s, held in self.held_out.items()}
            scores = {split: dict.fromkeys(CONTEXTS, error) for split, error in errors.items()}
            yield Row("sub-activity", f"one sequence, {name}", NO_INPUT, scores)

    def _text(self) -> Iterator[Row]:
        predicted = {name: _predicted_parts(experiment) for name, experiment in self.experiments.items()}
        for target in (target for target in TEXT_FIELDS if described(self.train, target)):
            row = partial(self._text_row, target)
            for input_name, experiment in self.experiments.items():
                write = experiment.train(target).write
                yield row("rule, predicted cue", input_name, self._rule, predicted[input_name])
                if self.options.cue:
                    yield row("hierarchical, predicted cue", input_name, write, predicted[input_name])
                yield row(f"hierarchical, {'true' if self.options.cue else 'no'} cue", input_name, write, {})
            yield row("rule, true cue", "annotated steps", self._rule, {})
            typical = typical_text([text for *_, text in described(self.train, target)])
            yield row("one training text", NO_INPUT, lambda *_, text=typical: text, {})

    def _rule(self, track: Any, activity: Any, parts: CueParts) -> str:
        """The rule baseline, with the signature of TextGenerator.write."""
        return cue(self.taxonomy, "subactivities", parts)

    @torch.no_grad()
    def _text_row(self, target: str, model: str, input_name: str, write: Callable, predicted: dict) -> Row:
        """Scores `write` with the `predicted` cues, or with the true ones if none are given."""
        scores = {}
        for split, recordings in self.experiments.get(input_name, self).held_out.items():
            if rows := described(recordings, target):
                said = [write(track, a, predicted.get(id(a)) or true_parts(a)) for track, a, _ in rows]
                scores[split] = caption_scores(said, references := [[text] for *_, text in rows])
                if self.meteor:
                    scores[split]["meteor"] = external.meteor(said, references)
        return Row(target, model, input_name, scores)

    def _table(self, number: int, heading: str, columns: str, ours: Iterator[Row]) -> str:
        keys, rows = columns.split(), []
        published = tomllib.loads(Path(__file__).with_name("published.toml").read_text(encoding="utf-8"))
        for row in published[str(number)] if self.taxonomy == read_taxonomy() else ():
            scores = {s: {k: v / 100 for k, v in zip(keys, row[s], strict=True)} for s in self.held_out}
            rows.append(Row(row["level"], row["model"], PAPER, scores))
        rows += ours
        levels, lines = [row.level for row in rows], []
        for split, row in product(self.held_out, sorted(rows, key=lambda row: levels.index(row.level))):
            figures = (percent(row.scores.get(split, {}).get(k)) + "*" * (k == row.chosen) for k in keys)
            lines.append([split, row.level, row.model, row.input_name, *figures])
        header = ["Split", "Level", "Model", "Input", *map(title, keys)]
        return f"### Table {number}. {heading}\n\n{markdown_table(header, lines, 4).rstrip()}"


def _best(rivals: dict[str, Any]) -> str:
    return max(rivals, key=lambda name: rivals[name].validation_score or 0)


def _by_level(model: str, input_name: str, scores: dict[str, dict[str, float]]) -> Iterator[Row]:
    """A row for each level, from keys such as "event.top_1". There are too few activities for a top-5."""
    levels: dict[str, dict] = {}
    for split, figures in scores.items():
        for level, column in (key.split(".") for key in figures if key != "activity.top_5"):
            levels.setdefault(level, {}).setdefault(split, {})[column] = figures[f"{level}.{column}"]
    return (Row(level, model, input_name, own) for level, own in levels.items())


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
            own = inside(steps, activity)
            [(label, _)] = hierarchy.name_activities(track, own or [activity], events, [slice(None)])
            parts[id(activity)] = label, own, inside(events, activity)
    return parts
