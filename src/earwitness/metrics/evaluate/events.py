"""`earwitness evaluate events`."""

from pathlib import Path

from earwitness.errors import EarwitnessError
from earwitness.formats.label_tables import FrameScores, read_durations, read_frame_scores
from earwitness.io.names import match_names
from earwitness.metrics import external
from earwitness.metrics.evaluate import Report
from earwitness.metrics.evaluate.inputs import files_under, keyed, read_spans
from earwitness.metrics.events import (
    IOU_THRESHOLDS,
    Recordings,
    detection_map,
    event_scores,
    scores_of_events,
    segment_d_prime,
)
from earwitness.ontology.audioset import sound_key
from earwitness.ontology.taxonomy import Level

MOST_SEGMENTS = 10_000_000


def evaluate(
    reference: Path,
    estimate: Path,
    *,
    level: Level,
    scores: Path | None,
    durations: Path | None,
    collar_seconds: float,
    segment_seconds: float,
    quick: bool,
) -> Report:
    report = Report()
    spans = read_spans(reference, level, report.notes)[0]
    truth = {name: keyed(events) for name, events in spans.items()}
    labels = sorted({event.label for events in truth.values() for event in events})
    if not labels:
        raise EarwitnessError(f"{reference}: holds no {level}")
    given, known_seconds = read_spans(estimate, level, report.notes)
    pairs = report.pair(truth, given, estimate, "scored as having no events") if given else {}
    found = {name: keyed(given[pairs[name]]) if name in pairs else [] for name in truth}
    said = sorted({event.label for name in pairs.values() for event in given[name]})
    unknown = [label for label in said if sound_key(label) not in labels]
    report.note_count("the reference never has", unknown, len(said), "scored as false", "estimated labels")

    frames = _read_frames(scores, truth, labels) if scores else {}
    seconds = {name: known_seconds[own] for name, own in pairs.items() if own in known_seconds}
    seconds |= {name: float(table.times[-1]) for name, table in frames.items()}
    if durations:
        listed = read_durations(durations)
        seconds |= {name: listed[own] for name, own in match_names(list(truth), list(listed)).items()}
    seconds = _complete_durations(seconds, truth, found, report)
    if sum(seconds.values()) / segment_seconds > MOST_SEGMENTS:
        raise EarwitnessError(
            f"{reference}: over {MOST_SEGMENTS:,} segments to score: are all times in seconds?"
        )
    frames = frames or {name: scores_of_events(found[name], labels, seconds[name]) for name in truth}

    report.scores |= event_scores(
        truth, found, seconds, collar_seconds=collar_seconds, segment_seconds=segment_seconds
    )
    report.scores |= _detection(truth, found)
    report.scores["d_prime"] = segment_d_prime(truth, frames, segment_seconds)
    if not quick:
        report.attempt("psds", lambda: external.psds(truth, frames))
    report.scores |= {"recordings": len(truth), "classes": len(labels)}
    report.scores |= {
        "reference_events": sum(map(len, truth.values())),
        "estimate_events": sum(map(len, found.values())),
    }
    return report


def _read_frames(path: Path, truth: Recordings, labels: list[str]) -> dict[str, FrameScores]:
    if path.is_dir():
        files = files_under(path, ".scores.tsv") or files_under(path, ".tsv", ".csv")
    else:
        files = {"" if len(truth) == 1 else path.name: path}
    pairs = match_names(list(truth), list(files))
    for name in truth:
        if name not in pairs:
            raise EarwitnessError(f"{path}: holds no frame scores for {name!r}")
    return {name: read_frame_scores(files[own], labels, sound_key) for name, own in pairs.items()}


def _complete_durations(
    known: dict[str, float], truth: Recordings, found: Recordings, report: Report
) -> dict[str, float]:
    unknown = [name for name in truth if not known.get(name, 0) > 0]
    consequence = "d-prime and PSDS take them to end with their last event; give --durations"
    report.note_count("no duration is known for", unknown, len(truth), consequence, "recordings")
    ends = {name: max((event.end for event in (*truth[name], *found[name])), default=0.0) for name in unknown}
    # One with no events at all is taken to be as long as the others are on average.
    usual = sum(ends.values()) / max(1, sum(map(bool, ends.values()))) or 1.0
    return known | {name: end or usual for name, end in ends.items()}


def _detection(truth: Recordings, found: Recordings) -> dict[str, float]:
    scores = detection_map(
        [(name, e.label, e.start, e.end) for name, events in truth.items() for e in events],
        [(name, e.label, e.start, e.end, e.confidence) for name, events in found.items() for e in events],
    )
    return {"map": scores.mean} | {
        f"map_iou_{iou}": value for iou, value in zip(IOU_THRESHOLDS, scores.map, strict=True)
    }
