"""The paper's Tables 2 to 5, as Markdown: train what is missing, and give each table as it is complete."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from earwitness.activities.taxonomy import Level, read_taxonomy
from earwitness.datasets.multiact import events_of
from earwitness.errors import EarwitnessError
from earwitness.metrics import external
from earwitness.metrics.captions import caption_scores
from earwitness.timeline import Subactivity
from earwitness.training.multiact import baselines, published, runtime
from earwitness.training.multiact.caption import Target, described, references
from earwitness.training.multiact.corpus import Recording
from earwitness.training.multiact.cues import cue
from earwitness.training.multiact.recipes import Options, Workshop
from earwitness.training.multiact.store import Trained
from earwitness.training.multiact.task import Scores

CONTEXTS = (2, 3, 4, 6, 8, None)
NO_INPUT, PAPER = "no input", "the paper: real audio"
NOTE = """\
Preset {preset}, seed {seed}; percentages. Models learn from the train split. Epochs, and the row or column
marked *, are chosen by {folds}-fold cross-validation over train and validation, so only the evaluation rows
played no part in any choice. Rendered audio and annotated events are other inputs than the paper's: no figure
from them reproduces one of its figures."""

Told = tuple[str, list[Any], list[Any]]
"""What a cue is made from: an activity's label, its steps and its events."""
ToldByActivity = dict[tuple[str, str], Told]
Writer = Callable[[str, Sequence[Told]], list[str]]
"""From a split's name and what is told of its activities, to their texts."""


@dataclass(frozen=True)
class Row:
    """`scores` are fractions by split and column. The `chosen` column, or "model", is marked."""

    level: str
    model: str
    heard: str
    scores: dict[str, Scores]
    chosen: str = ""


class Tables:
    def __init__(self, options: Options, *, meteor: bool = False) -> None:
        self.options, self.meteor = options, meteor
        if meteor:  # Without Java, fail now and not after the training.
            external.meteor(["a tap runs"], [["a tap runs"]])
        kinds = dict.fromkeys([options.features, "events"])
        self.shops = [
            Workshop(replace(options, features=kind, output=options.output / kind)) for kind in kinds
        ]
        self.train, self.held_out = self.shops[0].split("train"), self.shops[0].held_out
        if not self.held_out:
            raise EarwitnessError(f"{options.data}: tables need a validation or an evaluation split")

    def __iter__(self) -> Iterator[str]:
        yield NOTE.format_map(vars(self.options))
        columns = {"top_1": "Top-1", "top_5": "Top-5", "mpca": "mPCA", "map": "mAP", "mauc": "mAUC"}
        title = "Table 2. Classification, with the boundaries given"
        yield self._table(title, columns, self._classification(), published.CLASSIFICATION)
        columns = {iou: f"IoU {iou}" for iou in ("0.1", "0.2", "0.3", "0.4", "0.5")} | {"mean": "Mean"}
        yield self._table("Table 3. Detection mAP", columns, self._detection(), published.DETECTION)
        columns = {str(context): str(context or "Full") for context in CONTEXTS}
        title = "Table 4. Activity error rate by training context (lower is better)"
        yield self._table(title, columns, self._sequence(), published.SEQUENCE)
        columns = {"bleu_1": "BLEU-1", "bleu_4": "BLEU-4", "meteor": "METEOR"}
        columns |= {"rouge_l": "ROUGE-L", "cider_d": "CIDEr"}
        yield self._table("Table 5. Captions and summaries", columns, self._text(), published.TEXT)

    def _baseline(self, score: Callable[..., Scores], *arguments: Any) -> dict[str, Scores]:
        return {split: score(self.train, held, *arguments) for split, held in self.held_out.items()}

    def _classification(self) -> Iterator[Row]:
        def row(level: str, model: str, heard: str, scores: dict[str, Scores], chosen: str = "") -> Row:
            own = {
                split: {key.partition(".")[2]: value for key, value in some.items() if key.startswith(level)}
                for split, some in scores.items()
            }
            if level == "activity":
                own = {split: some | {"top_5": math.nan} for split, some in own.items()}
            return Row(level, model, heard, own, chosen)

        for shop in self.shops:
            heard = shop.options.heard
            if shop.front.kind != "events":
                yield row("event", "linear", heard, shop.train("event-classifier").scores)
            rivals = {name: shop.train(name.lower()) for name in ("Atten", "CrossAtten")}
            best = max(rivals, key=lambda name: rivals[name].merit or 0)
            for name, trained in rivals.items():
                for level in ("sub-activity", "activity"):
                    yield row(level, name, heard, trained.scores, "model" * (name == best))
        shares = self._baseline(baselines.class_shares)
        for level in ("event", "sub-activity", "activity"):
            yield row(level, "class shares", NO_INPUT, shares)

    def _detection(self) -> Iterator[Row]:
        levels: dict[str, Level] = {"event": "events", "sub-activity": "subactivities"}
        for name, level in levels.items():
            for shop in self.shops:
                if level != "events" or shop.front.kind != "events":
                    trained = shop.train(f"{name.replace('-', '')}-detector")
                    yield Row(name, "ActionFormer", shop.options.heard, trained.scores)
            yield Row(name, "even tiles", NO_INPUT, self._baseline(baselines.tiles, level))

    def _sequence(self) -> Iterator[Row]:
        for shop in self.shops:
            rivals = {str(context): shop.train("sequence", context) for context in CONTEXTS}
            scores = {s: {key: one.scores[s]["aer"] for key, one in rivals.items()} for s in self.held_out}
            best = max(rivals, key=lambda key: rivals[key].merit or 0)
            yield Row("sub-activity", "Conformer-CTC", shop.options.heard, scores, best)
        for name, known in (("from train", self.train), ("with hindsight", None)):
            errors = {
                s: baselines.constant_sequence(known or held, held) for s, held in self.held_out.items()
            }
            scores = {s: dict.fromkeys(map(str, CONTEXTS), one["aer"]) for s, one in errors.items()}
            yield Row("sub-activity", f"one sequence, {name}", NO_INPUT, scores)

    def _text(self) -> Iterator[Row]:
        targets: tuple[Target, ...] = ("caption", "summary")
        true = {
            (recording.name, activity.id): (activity.label, activity.subactivities, events_of([activity]))
            for held in self.held_out.values()
            for recording in held
            for activity in recording.activities
        }
        predicted = [_predict(shop) for shop in self.shops]
        for target in targets:
            if not described(self.train, target):
                continue
            for shop, own in zip(self.shops, predicted, strict=True):
                heard, write = shop.options.heard, partial(_written, shop, shop.train(target))
                yield self._scored(target, "rule, predicted cue", heard, self._rule, own)
                cues = {"predicted": own, "true": true} if shop.options.cue else {"no": true}
                for name, told in cues.items():
                    yield self._scored(target, f"hierarchical, {name} cue", heard, write, told)
            yield self._scored(target, "rule, true cue", "annotated steps", self._rule, true)
            typical = partial(_repeated, baselines.typical_text(self.train, target))
            yield self._scored(target, "one training text", NO_INPUT, typical, true)

    def _scored(self, target: Target, model: str, heard: str, write: Writer, told: ToldByActivity) -> Row:
        scores = {}
        for split, held in self.held_out.items():
            if wanted := references(held, target):
                texts = write(split, [told[r.name, activity.id] for r, activity in described(held, target)])
                scores[split] = caption_scores(texts, wanted)
                if self.meteor:
                    scores[split]["meteor"] = external.meteor(texts, wanted)
        return Row(target, model, heard, scores)

    def _rule(self, split: str, told: Sequence[Told]) -> list[str]:
        taxonomy = self.shops[0].front.taxonomy
        return [cue(taxonomy, "subactivities", label, [s.label for s in steps]) for label, steps, _ in told]

    def _table(
        self, title: str, columns: dict[str, str], ours: Iterator[Row], paper: published.Published
    ) -> str:
        rows = list(ours)
        if self.shops[0].front.taxonomy == read_taxonomy():
            rows[:0] = [_published_row(labels, figures, list(columns)) for labels, figures in paper.items()]
        levels = list(dict.fromkeys(row.level for row in rows))
        lines = [
            ["Split", "Level", "Model", "Input", *columns.values()],
            ["---"] * 4 + ["--:"] * len(columns),
        ]
        for split in self.held_out:
            for row in sorted(rows, key=lambda row: levels.index(row.level)):
                figures = row.scores.get(split, {})
                cells = [percent(figures.get(key)) + "*" * (key == row.chosen) for key in columns]
                lines.append([split, row.level, row.model + "*" * (row.chosen == "model"), row.heard, *cells])
        return "\n".join([f"### {title}", "", *(f"| {' | '.join(line)} |" for line in lines)])


def percent(fraction: float | None) -> str:
    return "-" if fraction is None or math.isnan(fraction) else f"{100 * fraction:.1f}"


def _published_row(labels: Sequence[str], figures: Sequence[Sequence[float | None]], keys: list[str]) -> Row:
    scores = {
        split: {key: value / 100 for key, value in zip(keys, values, strict=True) if value is not None}
        for split, values in zip(("validation", "evaluation"), figures, strict=True)
    }
    return Row(labels[0], labels[1], PAPER, scores)


def _predict(shop: Workshop) -> ToldByActivity:
    """What `describe` would find within each held-out activity, told nothing but its start and end."""
    hierarchy, told = runtime.load_hierarchy(shop.options.output), {}
    recordings: list[Recording] = [recording for held in shop.held_out.values() for recording in held]
    with torch.no_grad():
        for recording in recordings:
            track, given = recording.track, recording.events if shop.front.kind == "events" else []
            events = hierarchy.find_events(track, track.end, given, given)
            steps = hierarchy.find_steps(track, track.end, events)
            for activity in recording.activities:
                own = runtime.inside(steps, activity)
                whole = [Subactivity(label="", start=activity.start, end=activity.end)]
                label, _ = hierarchy.name_activities(track, own or whole, events, [slice(None)])[0]
                told[recording.name, activity.id] = label, own, runtime.inside(events, activity)
    return told


@torch.no_grad()
def _written(shop: Workshop, trained: Trained, split: str, told: Sequence[Told]) -> list[str]:
    return trained.task.write_all(trained.model, shop.split(split), [trained.task.cue(*one) for one in told])


def _repeated(text: str, split: str, told: Sequence[Told]) -> list[str]:
    return [text] * len(told)
