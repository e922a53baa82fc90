"""`earwitness evaluate classes` and `earwitness evaluate sequences`."""

from typing import Any

import numpy as np

from earwitness.captioning.relations import kind_of
from earwitness.errors import EarwitnessError, checked
from earwitness.formats.event_tables import is_event_table
from earwitness.formats.label_tables import read_labels, read_sequences
from earwitness.io.tables import label_key
from earwitness.metrics.classes import activity_error_rate, classification_scores, tagging_scores
from earwitness.metrics.evaluate.inputs import TIERS, Label, Side, members
from earwitness.metrics.evaluate.report import Report
from earwitness.ontology.audioset import sound_key
from earwitness.ontology.taxonomy import Level
from earwitness.timeline import UNIDENTIFIED, Span


def evaluate_classes(reference: Any, estimate: Any, *, level: Level = "events") -> Report:
    report, level = Report(), checked(Level, level, "level")  # type: ignore[arg-type]
    reference, estimate = Side(_rows(reference), "reference"), Side(_rows(estimate), "estimate")
    truth = {
        name: [k for k, on in some.items() if on > 0] for name, some in _classes(reference, level).items()
    }
    if not any(truth.values()):
        raise EarwitnessError(f"{reference.name}: holds no labels")
    pairs = report.pair(truth, given := _classes(estimate, level), estimate.name, "not scored")
    wanted = sorted({label for name in pairs for label in truth[name]})
    said = {sound_key(label) for name in pairs.values() for label in given[name]}
    report.note_absent(
        f"{estimate.name} never gives", wanted, lambda x: sound_key(x) in said, "true classes", "ranked last"
    )

    columns = {key: index for index, key in enumerate(sorted(said | set(map(sound_key, wanted))))}
    present = np.zeros((len(pairs), len(columns)), dtype=bool)
    scores = np.full(present.shape, -np.inf)
    for row, (name, own) in enumerate(pairs.items()):
        present[row, [columns[sound_key(label)] for label in truth[name]]] = True
        scores[row, [columns[sound_key(label)] for label in given[own]]] = list(given[own].values())

    if (present.sum(axis=1) == 1).all():
        report.add(classification_scores(present.argmax(axis=1), scores))
        report["top_1_constant"] = float(present.mean(axis=0).max())
    else:
        report.notes.append("some items have several true labels or none, so top-k and mPCA do not apply")
    report.add(tagging_scores(present, scores) | {"items": len(pairs), "classes": int(present.any(0).sum())})
    return report


def _rows(source: Any) -> Any:
    """An array of (items, classes) holds a score for each class, which is named by its column."""
    return [dict(enumerate(row)) for row in source.tolist()] if getattr(source, "ndim", 0) == 2 else source


def _classes(side: Side, level: Level) -> dict[str, dict[str, float]]:
    """Each item's labels with their scores."""
    items = {item.id: {item.label: 1.0} for item in members(side.activities, level)}
    if side.table:
        items = read_labels(side.table, TIERS[level])
    for name, timeline in side.timelines.items():
        items[name] = {
            s.label: s.confidence for s in sorted(getattr(timeline, level), key=lambda s: s.confidence)
        }
    for name, one in {} if side.timelines else side.values(Label | list[Label] | dict[Label, float]).items():
        items[name] = (
            one if isinstance(one, dict) else dict.fromkeys(one if isinstance(one, list) else [one], 1.0)
        )
    return {name: {str(k): v for k, v in one.items() if k != UNIDENTIFIED} for name, one in items.items()}


def evaluate_sequences(reference: Any, estimate: Any) -> Report:
    reference, estimate, report = Side(reference, "reference"), Side(estimate, "estimate"), Report()
    if not any((truth := _steps(reference, None, report)).values()):
        raise EarwitnessError(f"{reference.name}: holds no steps")
    given = _steps(estimate, reference, report)
    pairs = report.pair(truth, given, estimate.name, "scored as empty") if given else {}
    wanted = [[label_key(step) for step in steps] for steps in truth.values()]
    said = [[label_key(step) for step in given[pairs[name]]] if name in pairs else [] for name in truth]
    known = {step for steps in wanted for step in steps}
    labels = sorted({step for name in pairs.values() for step in given[name]})
    report.note_absent(
        "the reference never has",
        labels,
        lambda x: label_key(x) in known,
        "estimated labels",
        "scored as errors",
    )
    report.add({"aer": activity_error_rate(wanted, said), "sequences": len(wanted)})
    report.add({"reference_steps": sum(map(len, wanted)), "estimate_steps": sum(map(len, said))})
    return report


def _steps(side: Side, reference: Side | None, report: Report) -> dict[str, list[str]]:
    """Against MultiAct, a recording's timed steps go to the activities that they are simultaneous with."""
    if side.timelines or (side.table and is_event_table(side.table)):
        timed = side.spans("subactivities", report.notes)
        within = {
            one.id: [s for s in steps if kind_of(s, Span(start=one.start, end=one.end)) == "simultaneous"]
            for one, steps in (reference.by_activity(timed) if reference else ())
        }
        return {name: [step.label for step in steps] for name, steps in (within or timed).items()}
    if side.table:
        return read_sequences(side.table)
    plain = {name: list(map(str, steps)) for name, steps in side.values(list[Label]).items()}
    return plain | {one.id: [step.label for step in one.subactivities] for one in side.activities}
