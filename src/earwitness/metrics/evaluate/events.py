"""`earwitness evaluate events`."""

import math
from pathlib import Path
from typing import Any

from earwitness.errors import EarwitnessError, UsageError, checked
from earwitness.formats.label_tables import FrameScores, read_durations, read_frame_scores
from earwitness.io.names import match_names
from earwitness.metrics import events as metrics
from earwitness.metrics import external
from earwitness.metrics.evaluate.inputs import Side, files_under
from earwitness.metrics.evaluate.report import Report
from earwitness.ontology.audioset import sound_key
from earwitness.ontology.taxonomy import Level
from earwitness.timeline import Event

MOST_SEGMENTS = 10_000_000


def evaluate_events(
    reference: Any,
    estimate: Any,
    *,
    level: Level = "events",
    scores: Path | str | None = None,
    durations: Any = None,
    collar: float = 0.2,
    offset_share: float = 0.2,
    segment: float = 1.0,
    quick: bool = False,
) -> Report:
    if not (0 <= collar < math.inf and 0 <= offset_share < math.inf and 0 < segment < math.inf):
        raise UsageError("--collar and --offset-share are 0 or more, and --segment more than 0")
    reference, estimate, report = Side(reference, "reference"), Side(estimate, "estimate"), Report()
    level = checked(Level, level, "level")  # type: ignore[arg-type]
    truth = {name: _keyed(events) for name, events in reference.spans(level, report.notes).items()}
    if not (labels := sorted({event.label for events in truth.values() for event in events})):
        raise EarwitnessError(f"{reference.name}: holds no {level}")
    given = estimate.spans(level, report.notes)
    pairs = report.pair(truth, given, estimate.name, "scored as having no events") if given else {}
    found = {name: _keyed(given[pairs[name]]) if name in pairs else [] for name in truth}
    said = sorted({event.label for name in pairs.values() for event in given[name]})
    report.note_absent(
        "the reference never has",
        said,
        lambda x: sound_key(x) in labels,
        "estimated labels",
        "scored as false",
    )

    frames = _read_frames(Path(scores), truth, labels) if scores else {}
    seconds = {name: estimate.timelines[own].duration for name, own in pairs.items() if estimate.timelines}
    seconds |= {name: float(table.times[-1]) for name, table in frames.items()}
    table = Side(durations or {}, "durations")
    listed = read_durations(table.table) if table.table else table.values(float)
    seconds |= {name: listed[own] for name, own in match_names(list(truth), list(listed)).items()}
    effect = "d-prime and PSDS take them to end with their last event; give --durations"
    report.note_absent(
        "no duration is known for", truth, lambda x: seconds.get(x, 0) > 0, "recordings", effect
    )
    ends = {
        n: max((e.end for e in truth[n] + found[n]), default=0.0) for n in truth if not seconds.get(n, 0) > 0
    }
    # One with no events at all is taken to be as long as the others are on average.
    usual = sum(ends.values()) / max(1, sum(map(bool, ends.values()))) or 1.0
    seconds |= {name: end or usual for name, end in ends.items()}
    if sum(seconds.values()) / segment > MOST_SEGMENTS:
        raise EarwitnessError(f"{reference.name}: over {MOST_SEGMENTS:,} segments: are all times in seconds?")
    frames = frames or {name: metrics.scores_of_events(found[name], labels, seconds[name]) for name in truth}

    tolerances = {"collar_seconds": collar, "offset_share": offset_share, "segment_seconds": segment}
    report.add(metrics.event_scores(truth, found, seconds, **tolerances))
    true_rows = [(name, e.label, e.start, e.end) for name, events in truth.items() for e in events]
    rows = [(name, e.label, e.start, e.end, e.confidence) for name, events in found.items() for e in events]
    report.add({"map": (detection := metrics.detection_map(true_rows, rows)).mean})
    report.add({f"map_iou_{iou}": x for iou, x in zip(metrics.IOU_THRESHOLDS, detection.map, strict=True)})
    report.add({"d_prime": metrics.segment_d_prime(truth, frames, segment)})
    if not quick:
        report.attempt("psds", external.psds, truth, frames)
    report.add({"recordings": len(truth), "classes": len(labels)})
    report.add({"reference_events": len(true_rows), "estimate_events": len(rows)})
    return report


def _keyed(events: list[Event]) -> list[Event]:
    return [event.model_copy(update={"label": sound_key(event.label)}) for event in events]


def _read_frames(path: Path, truth: metrics.Recordings, labels: list[str]) -> dict[str, FrameScores]:
    files = {"" if len(truth) == 1 else path.name: path}
    if path.is_dir():
        files = files_under(path, ".scores.tsv") or files_under(path, ".tsv", ".csv")
    pairs = match_names(list(truth), list(files))
    if missing := [name for name in truth if name not in pairs]:
        raise EarwitnessError(f"{path}: holds no frame scores for {missing[0]!r}")
    return {name: read_frame_scores(files[own], labels, sound_key) for name, own in pairs.items()}
