"""`earwitness evaluate classes` and `evaluate sequences`."""

from pathlib import Path

import numpy as np

from earwitness.captioning.relations import kind_of
from earwitness.errors import EarwitnessError
from earwitness.formats.event_tables import is_event_table
from earwitness.formats.label_tables import read_labels, read_sequences
from earwitness.io.names import match_names
from earwitness.io.tables import label_key
from earwitness.metrics.classes import activity_error_rate, classification_scores, tagging_scores
from earwitness.metrics.evaluate import Report
from earwitness.metrics.evaluate.inputs import (
    TIERS,
    identified,
    members,
    read_multiact,
    read_spans,
    read_timelines,
)
from earwitness.ontology.audioset import sound_key
from earwitness.ontology.taxonomy import Level
from earwitness.timeline import UNIDENTIFIED, Event


def evaluate_classes(reference: Path, estimate: Path, *, level: Level) -> Report:
    report = Report()
    truth = {
        name: [label for label, on in labels.items() if on > 0]
        for name, labels in _read_classes(reference, level).items()
    }
    if not any(truth.values()):
        raise EarwitnessError(f"{reference}: holds no labels")
    given = _read_classes(estimate, level)
    pairs = report.pair(truth, given, estimate, "not scored")
    wanted = sorted({label for name in pairs for label in truth[name]})
    said = {sound_key(label) for name in pairs.values() for label in given[name]}
    unsaid = [label for label in wanted if sound_key(label) not in said]
    report.note_count(f"{estimate} never gives", unsaid, len(wanted), "ranked last", "true classes")

    columns = {key: index for index, key in enumerate(sorted(said | set(map(sound_key, wanted))))}
    present = np.zeros((len(pairs), len(columns)), dtype=bool)
    scores = np.full(present.shape, -np.inf)
    for row, (name, own) in enumerate(pairs.items()):
        present[row, [columns[sound_key(label)] for label in truth[name]]] = True
        scores[row, [columns[sound_key(label)] for label in given[own]]] = list(given[own].values())

    if (present.sum(axis=1) == 1).all():
        report.scores |= classification_scores(present.argmax(axis=1), scores)
        report.scores["top_1_constant"] = float(present.mean(axis=0).max())
    else:
        report.notes.append("some items have several true labels or none, so top-k and mPCA do not apply")
    report.scores |= tagging_scores(present, scores)
    report.scores |= {"items": len(pairs), "classes": int(present.any(axis=0).sum())}
    return report


def _read_classes(path: Path, level: Level) -> dict[str, dict[str, float]]:
    if (activities := read_multiact(path)) is not None:
        return {item.id: {item.label: 1.0} for item in members(activities, level)}
    if timelines := read_timelines(path):
        return {
            name: {
                span.label: span.confidence
                for span in sorted(identified(getattr(one, level)), key=lambda s: s.confidence)
            }
            for name, one in timelines.items()
        }
    return {
        name: {label: score for label, score in labels.items() if label != UNIDENTIFIED}
        for name, labels in read_labels(path, TIERS[level]).items()
    }


def evaluate_sequences(reference: Path, estimate: Path) -> Report:
    report = Report()
    truth = _read_steps(reference, report)
    if not any(truth.values()):
        raise EarwitnessError(f"{reference}: holds no steps")
    given = _within_activities(reference, estimate, report) or _read_steps(estimate, report)
    pairs = report.pair(truth, given, estimate, "scored as empty") if given else {}
    wanted = [[label_key(step) for step in steps] for steps in truth.values()]
    said = [[label_key(step) for step in given[pairs[name]]] if name in pairs else [] for name in truth]
    known = {step for steps in wanted for step in steps}
    labels = sorted({step for name in pairs.values() for step in given[name]})
    unknown = [label for label in labels if label_key(label) not in known]
    report.note_count("the reference never has", unknown, len(labels), "scored as errors", "estimated labels")
    report.scores |= {
        "aer": activity_error_rate(wanted, said),
        "sequences": len(wanted),
        "reference_steps": sum(map(len, wanted)),
        "estimate_steps": sum(map(len, said)),
    }
    return report


def _is_timed(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".json" or is_event_table(path)


def _read_steps(path: Path, report: Report) -> dict[str, list[str]]:
    if (activities := read_multiact(path)) is not None:
        return {activity.id: [step.label for step in activity.subactivities] for activity in activities}
    if _is_timed(path):
        return {
            name: [step.label for step in steps]
            for name, steps in read_spans(path, "subactivities", report.notes)[0].items()
        }
    return read_sequences(path)


def _within_activities(reference: Path, estimate: Path, report: Report) -> dict[str, list[str]]:
    """Timed steps of whole recordings, each given to the MultiAct activities that it is simultaneous with."""
    activities = read_multiact(reference)
    if not activities or not _is_timed(estimate) or read_multiact(estimate):
        return {}
    steps = read_spans(estimate, "subactivities", report.notes)[0]
    recordings = match_names(sorted({activity.recording for activity in activities}), list(steps))
    return {
        a.id: [
            s.label
            for s in steps[recordings[a.recording]]
            if kind_of(s, Event(label=a.label, start=a.start, end=a.end)) == "simultaneous"
        ]
        for a in activities
        if a.recording in recordings
    }
