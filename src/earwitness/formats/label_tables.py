"""Tables of items with their captions, classes, sub-activities or durations; and tables of frame scores."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from earwitness.errors import EarwitnessError
from earwitness.formats.event_tables import CONFIDENCE, FILENAME, is_event_table, read_events, read_span
from earwitness.formats.verdicts import verdict_columns, verdict_of
from earwitness.io.reading import read_text
from earwitness.io.tables import Table, is_number, label_key, read_table, split_lines, tidy, with_header
from earwitness.timeline import Event

_GROUNDING = dict.fromkeys(("audiocap_id", "youtube_id", "caption", "phrase", "onset", "offset"), ())
_ITEM = ("annotation_id", *FILENAME, "id", "item", "name")
_LABEL = (
    *("class", "event_label", "event_labels", "scene_label", "category", "labels", "positive_labels"),
    "prediction",
)


@dataclass(frozen=True)
class CaptionedClip:
    """`name` is the file name, or AudioCaps' YouTube id, which comes with `start_seconds`."""

    name: str
    start_seconds: float | None = None
    captions: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class GroundedCaption:
    """A caption, and one event for each time that one of its phrases (the label) is heard."""

    audiocap_id: str
    youtube_id: str
    caption: str
    events: list[Event] = field(default_factory=list)


def read_captions(path: Path) -> list[CaptionedClip]:
    """The clips of a table with a caption in each row, or several side by side, in its order."""
    texts = ("caption_predicted", "caption_1", "candidate", "prediction", "text")
    required = {"file_name": ("youtube_id", *FILENAME, "id"), "caption": texts}
    table = read_table(path, required, {"start_time": (), "phrase": ()})
    columns = [name for name in table.columns if re.fullmatch(r"caption\d*", label_key(name))]
    columns.sort(key=lambda name: (len(name), label_key(name)))
    clips: dict[tuple[str, float | None], CaptionedClip] = {}
    for row in table:
        key = row.text("file_name"), row.number("start_time") if row.get("start_time") else None
        captions = clips.setdefault(key, CaptionedClip(*key)).captions
        # AudioGrounding repeats a caption for each of its phrases.
        if not (row.get("phrase") and tidy(row.get("caption")) in captions):
            captions.extend(tidy(row.get(column)) for column in columns if row.get(column))
    return list(clips.values())


def is_grounding(path: Path) -> bool:
    with suppress(EarwitnessError):
        return bool(read_table(path, _GROUNDING))
    return False


def read_grounding(path: Path) -> list[GroundedCaption]:
    """AudioGrounding's captions. Phrases that were not found in the audio (0 to 0) get no event."""
    captions: dict[str, GroundedCaption] = {}
    for row in read_table(path, _GROUNDING):
        new = GroundedCaption(row.text("audiocap_id"), row.text("youtube_id"), tidy(row.text("caption")))
        caption = captions.setdefault(new.audiocap_id, new)
        if row.number("offset") > row.number("onset"):
            onset, offset = read_span(row)
            caption.events.append(Event(label=tidy(row.text("phrase")), start=onset, end=offset))
    for caption in captions.values():
        caption.events.sort(key=lambda event: (event.start, event.end))
    return list(captions.values())


def read_labels(path: Path, tier: str = "events") -> dict[str, dict[str, float]]:
    """Each item's labels with their scores.

    Either a `label` column, with an optional `score`, and a row or a `;` for each further label;
    or a column of scores for each class; or an event table, with each class at its highest confidence.
    """
    labelled = with_header(path, split_lines(read_text(path)), {"filename": _ITEM, "label": _LABEL}, {})
    if not labelled and is_event_table(path):
        tables = read_events(path, tier=tier, any_scale=True)
        ranked = {name: sorted(events, key=lambda event: event.confidence) for name, events in tables.items()}
        return {name: {event.label: event.confidence for event in events} for name, events in ranked.items()}
    optional = {"label": _LABEL, "score": CONFIDENCE}
    table = read_table(path, {"filename": _ITEM}, optional, headerless=[("filename", "label")])
    if "label" not in table.columns:
        return _read_columns_of_scores(table)
    items: dict[str, dict[str, float]] = {}
    rows = list(table)
    verdicts = verdict_columns(rows, [name for name in table.columns if name not in ("filename", *optional)])
    for row in rows:
        score = row.number("score") if row.get("score") else 1.0
        labels = items.setdefault(row.text("filename"), {})
        for label in _split_labels(row.get("label")) if verdict_of(row, verdicts) in ("right", "") else ():
            labels[label] = max(score, labels.get(label, score))
    return items


def _read_columns_of_scores(table: Table) -> dict[str, dict[str, float]]:
    rows = list(table)
    classes = [c for c in table.columns if c != "filename" and any(is_number(row.get(c)) for row in rows)]
    if rows and not classes:
        raise table.lacking("label, or a class for each score")
    items = {}
    for row in rows:
        if row.text("filename") in items:
            raise row.fault(f"{row.get('filename')!r} has a second row of scores")
        items[row.get("filename")] = {label: row.number(label) for label in classes}
    return items


def _split_labels(cell: str) -> list[str]:
    # A comma with a space after it belongs to a name, such as AudioSet's "Crying, sobbing".
    return [tidy(label) for label in re.split(r"[;|]|,(?! )|, (?=/[mtg]/)", cell) if label.strip()]


def read_sequences(path: Path) -> dict[str, list[str]]:
    """Each item's steps: all in one `sequence` cell, or a `label` in each row, in order."""
    steps = ("sub_seq", "steps", "subactivities", "labels")
    optional = {"sequence": steps, "label": ("step", "subactivity", "sub_class", "class", "event_label")}
    table = read_table(path, {"filename": ("activity_id", *_ITEM)}, optional, [("filename", "sequence")])
    if not {"sequence", "label"} & set(table.columns):
        raise table.lacking("sequence or label")
    rows = list(table)
    # Spaces separate the steps only in a table that uses no other separator.
    separator = r"[,;|]|->|>|→" if any(re.search(r"[,;|>→]", row.get("sequence")) for row in rows) else r"\s"
    sequences: dict[str, list[str]] = {}
    for row in rows:
        cells = re.split(separator, row.get("sequence")) if "sequence" in row.cells else [row.get("label")]
        sequence = sequences.setdefault(row.text("filename"), [])
        sequence += [step for cell in cells if (step := tidy(cell).strip(" []'\""))]
    return sequences


def read_durations(path: Path) -> dict[str, float]:
    """A `filename duration` table, in seconds."""
    table = read_table(path, {"filename": FILENAME, "duration": ("length", "seconds")})
    return {row.text("filename"): row.number("duration") for row in table}


@dataclass(frozen=True)
class FrameScores:
    """times: (frames + 1,), the frames' edges in seconds; scores: (frames, labels)."""

    times: np.ndarray
    labels: Sequence[str]
    scores: np.ndarray


def read_frame_scores(path: Path, labels: Sequence[str], key: Callable[[str], str]) -> FrameScores:
    """The scores of `labels`, to which `key` maps the file's headings. A label with no column scores 0."""
    table = read_table(path, {"onset": ("start",), "offset": ("end",)})
    headings = {key(column): column for column in table.columns}
    columns = [headings.get(label) for label in labels]
    if not any(columns):
        raise EarwitnessError(f"{path}: no column has a label of the reference, such as {labels[0]!r}")
    times: list[float] = []
    scores = []
    for row in table:
        onset, offset = row.number("onset"), row.number("offset")
        times = times or [onset]
        if onset < 0 or abs(onset - times[-1]) > 1e-3 or offset <= times[-1]:
            raise row.fault("each frame must have a length, and begin where the one before it ends")
        times.append(offset)
        scores.append([row.number(column) if column else 0.0 for column in columns])
    if not scores:
        raise EarwitnessError(f"{path}: no frames")
    return FrameScores(np.array(times), labels, np.array(scores))
