"""Timed events as DCASE, TUT, AudioSet, EPIC-SOUNDS, Raven, BirdNET, Audacity, ELAN and Praat save them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from earwitness.errors import EarwitnessError
from earwitness.formats import read_tiers as tiers
from earwitness.io.names import stem
from earwitness.io.tables import (
    Columns,
    Table,
    TableRow,
    is_number,
    label_key,
    read_lines,
    tidy,
    unknown_table,
    with_header,
    without_header,
)
from earwitness.timeline import Event

FILENAME = (
    *("file", "audio_filename", "audio_file", "segment_id", "video_id", "recording", "source", "path"),
    *("filepath", "fname", "sound_files", "clip", "audio", "ytid", "youtube_id"),
)
CONFIDENCE = ("confidence", "score", "probability")
_ONSET = (
    *("start", "start_time", "begin_time", "onset_time", "begin", "start_timestamp", "tmin"),
    *("Begin Time - ss.msec", "Begin Time - hh:mm:ss.ms"),
)
_OFFSET = (
    *("end", "end_time", "offset_time", "stop", "stop_time", "stop_timestamp", "tmax"),
    *("End Time - ss.msec", "End Time - hh:mm:ss.ms"),
)
# A row's label is the first of these that it fills.
_LABELS = (
    *("event_label", "label", "class", "event", "sound", "annotation", "step", "sub_class"),
    *("common_name", "species", "species_code", "scientific_name", "text"),
)
_TIMES: list[Columns] = [
    {"onset": _ONSET, "offset": _OFFSET},
    {"onset": _ONSET, "duration": ("delta_time",)},
]
_KALEIDOSCOPE = {"filename": ("in_file",), "onset": ("offset",), "duration": (), "folder": ()}
_RAVEN = ("selection", "view", "begin_file", "begin_path", "file_offset")
_OPTIONAL = {
    **dict.fromkeys((*_LABELS, *_RAVEN, "channel", "audioset_id", "present", "tier"), ()),
    "begin_file": ("end_file",),
    "begin_path": ("end_path",),
    "filename": FILENAME,
    "confidence": CONFIDENCE,
}
_HEADERLESS = [
    ("onset", "offset", "event_label"),  # Audacity
    ("filename", "onset", "offset", "event_label"),  # DCASE
    ("onset", "offset", "event_label", "confidence"),  # BirdNET, for Audacity
    ("filename", "onset", "offset", "event_label", "confidence"),
    ("tier", "onset", "offset", "duration", "event_label"),  # ELAN's tab-delimited text, in three forms
    ("tier", "", "onset", "offset", "duration", "event_label"),
    ("tier", "", "onset", "", "offset", "", "duration", "", "event_label"),
    ("filename", "scene", "onset", "offset", "event_label", "", ""),  # TUT
]
_NEEDED = "onset, offset and event_label, and filename for several recordings"
_REMARKS = re.compile(
    r"note|comment|remark|descri|annotator|author|observer|duration|length|freq|hz$|type|categor"
    r"|status|quality|checked|verified|classid|labelid"
)
_ROW_NUMBERS = ("id", "index", "#", "no", "row", "unnamed0", "eventid")

_Named = tuple[str, Event | None]
"""A recording's name, and one of its events; None for a row that names it and no event."""


def read_events(
    path: Path,
    notes: list[str] | None = None,
    *,
    encoding: str | None = None,
    tier: str = "events",
    any_scale: bool = False,
) -> dict[str, list[Event]]:
    """Each recording's events, by onset. A table with no filenames is one recording, named "".

    What was left out or converted is added to `notes`. `tier` is the kind of tier to read from ELAN and
    Praat. With `any_scale`, confidences serve only to rank, and may be any numbers.
    """
    notes = [] if notes is None else notes
    if path.suffix.lower() in tiers.ENDINGS:
        return _by_recording(_from_tiers(tiers.read_tiers(path), tier))
    lines = read_lines(path)
    if not any(line.strip("\t\n ,;") for line in lines):
        return {}
    table = _open(path, lines)
    if table is None:
        weak = with_header(path, lines, {"filename": FILENAME, "event_labels": ()}, {})
        raise unknown_table(path, lines, _NEEDED + ("; `evaluate classes` reads weak labels" if weak else ""))
    if table.heading("onset").startswith("Begin Time - "):
        return _by_recording(_from_tiers(_tier_in_each_column(table), tier))
    rows = _raven_selections(table) if _is_raven(table) else _rows(table, tier)
    if rows and not set(_LABELS) & set(rows[0].table.columns):
        raise unknown_table(path, lines[table.lines_above - 1 :][:1], _NEEDED)
    scale = 1.0 if any_scale else _confidence_scale(rows, notes)
    return _by_recording(_from_rows(rows, scale, notes))


def is_event_table(path: Path) -> bool:
    """An empty file is one: Audacity's track with no labels."""
    if path.suffix.lower() in tiers.ENDINGS:
        return True
    lines = read_lines(path)
    return not any(map(str.strip, lines)) or _open(path, lines) is not None


def read_span(row: TableRow) -> tuple[float, float]:
    onset = row.number("onset")
    ends = "offset" in row.table.columns
    offset = row.number("offset") if ends else round(onset + row.number("duration"), 9)
    if onset < 0:
        raise row.fault(f"onset {onset:g} is before the start of the recording")
    if offset < onset:
        raise row.fault(f"offset {offset:g} is before onset {onset:g}")
    return onset, offset


def is_present(row: TableRow) -> bool:
    """AudioSet's framed tables also list the classes that raters did not hear."""
    verdict = label_key(row.get("present"))
    if verdict in ("notpresent", "uncertain", "absent", "no", "false", "0"):
        return False
    if verdict in ("present", "yes", "true", "1", ""):
        return True
    raise row.fault(f"present is {row.get('present')!r}, not PRESENT or NOT_PRESENT")


def _open(path: Path, lines: list[str]) -> Table | None:
    for times in (*_TIMES, _KALEIDOSCOPE):
        if table := with_header(path, lines, times, _OPTIONAL):
            break
    else:
        table = without_header(path, lines, _HEADERLESS, {}, ("onset", "offset", "duration", "confidence"))
    if table and (_is_raven(table) or (not table.header and table.columns[0] == "onset")):
        # Unless another program has quoted every cell.
        return replace(table, keeps_quotes=not lines[table.lines_above - bool(table.header)].startswith('"'))
    return table


def _is_raven(table: Table) -> bool:
    return label_key(table.heading("onset")).startswith("begintime") and bool({*_RAVEN} & {*table.columns})


def _other_columns(table: Table) -> list[str]:
    ours = {"", "onset", "offset", "duration", *_OPTIONAL}
    return [column for column in table.columns if column not in ours]


def _renamed(table: Table, old: str, new: str) -> Table:
    return replace(table, columns=[new if column == old else column for column in table.columns])


def _rows(table: Table, tier: str) -> list[TableRow]:
    """The rows of any table but Raven's."""
    rows = list(table)
    if "scene" in table.columns and not table.header and not any(row.get("scene") for row in rows):
        rows = list(table := _renamed(table, "filename", "tier"))  # ELAN, with no participant or duration
    if "tier" in table.columns:
        if not table.header and all((row.get("onset") + row.get("offset")).isdigit() for row in rows):
            raise rows[0].fault("the times may be milliseconds: export them from ELAN as ss.msec")
        rows = [row for row in rows if tiers.tier_kind(row.get("tier")) == tier] or rows
    elif "folder" in table.columns and len({row.get("folder") for row in rows}) > 1:
        for row in rows:
            row.cells["filename"] = f"{row.get('folder')}/{row.text('filename')}"
    elif "filename" not in table.columns and set(_LABELS) & set(table.columns):
        if column := _column_of_files(table, rows):
            return list(_renamed(table, column, "filename"))
        _refuse_unknown_names(table, rows)
    return rows


def _column_of_files(table: Table, rows: list[TableRow]) -> str | None:
    """The column, whatever its heading, in which every cell ends like a recording's name."""
    for column in _other_columns(table):
        if all(stem(cell) != PureWindowsPath(cell).name for cell in {row.get(column) for row in rows}):
            return column
    return None


def _refuse_unknown_names(table: Table, rows: list[TableRow]) -> None:
    """To ignore a column that tells recordings apart would make them all one."""
    for column in _other_columns(table):
        cells, key = {row.get(column) for row in rows}, label_key(column)
        if len(cells) < 2 or "" in cells or _REMARKS.search(key):
            continue
        whole_numbers = all(map(str.isdigit, cells))
        counts_rows = whole_numbers and len(cells) == len(rows) and key in _ROW_NUMBERS
        if not counts_rows and (whole_numbers or not all(map(is_number, cells))):
            raise EarwitnessError(
                f"{table.path}: no column is named filename, but {column!r} may tell recordings apart:"
                " rename it to filename if it does, or else to notes"
            )


def _raven_selections(table: Table) -> list[TableRow]:
    """One row a selection, though Raven writes one for each view and channel, with its file as filename."""
    if not set(_LABELS) & set(table.columns):
        # Users name their own annotation column. Raven's measurements are numbers, dates or file names.
        worded = {c for row in table for c in _other_columns(table) if re.search(r"[^\W\d]{2}", row.get(c))}
        worded = {
            column for column in worded if not re.match(r"(begin|end) |notes?$|comments?$", column, re.I)
        }
        table = _renamed(table, worded.pop(), "annotation") if len(worded) == 1 else table
    if not {"filename", "begin_file", "begin_path"} & set(table.columns):
        table = _renamed(table, _column_of_files(table, list(table)) or "filename", "filename")
    identity = ("selection", "filename", "begin_file", "begin_path", *_LABELS)
    selections = list({(read_span(row), *map(row.get, identity)): row for row in table}.values())
    _name_raven_files(selections)
    return selections


def _name_raven_files(rows: list[TableRow]) -> None:
    folders = {PureWindowsPath(path).parent for path in {row.get("begin_path") for row in rows}}
    columns = ("begin_path", "begin_file") if len(folders) > 1 else ("begin_file", "begin_path")
    for row in rows:
        row.cells["filename"] = next(filter(None, map(row.get, (*columns, "filename"))), "")
    several = len({row.get("begin_path") or row.get("begin_file") for row in rows}) > 1
    for row in rows:
        if not row.get("file_offset"):
            if several:
                raise row.fault("Begin Time runs on across files: add Raven's File Offset (s) measurement")
        elif not row.get("filename") and abs(row.number("onset") - row.number("file_offset")) > 0.1:
            raise row.fault("the selections lie in several files: add Raven's Begin File measurement")


def _confidence_scale(rows: list[TableRow], notes: list[str]) -> float:
    """100 for a column of percentages without their signs, else 1."""
    scored = [(row, row.number("confidence")) for row in rows if row.get("confidence")]
    bare = [value for row, value in scored if not row.get("confidence").endswith("%")]
    percent = bool(bare) and (
        "%" in rows[0].table.heading("confidence") or (max(bare) > 1 and not any(0 < v < 1 for v in bare))
    )
    scale = 100.0 if percent and len(bare) == len(scored) else 1.0
    for row, value in scored:
        if not 0 <= value <= scale:
            raise row.fault(
                f"confidence {row.get('confidence')} is not from 0 to 1, or a percentage like 85%"
            )
    if scale == 100:
        notes.append("the table's confidences were read as percentages")
    return scale


def _from_rows(rows: list[TableRow], scale: float, notes: list[str]) -> Iterator[_Named]:
    named = any(row.get("filename") for row in rows)
    unlabelled = []
    for row in rows:
        name = row.text("filename") if named else ""
        label = tidy(next(filter(None, map(row.get, _LABELS)), ""))
        # BirdNET gives a recording with no detection a row of "nocall".
        if not (label or row.get("onset") or row.get("offset")) or label == "nocall" or not is_present(row):
            yield name, None
            continue
        onset, offset = read_span(row)
        if row.get("file_offset") and (shift := onset - row.number("file_offset")):
            onset, offset = row.number("file_offset"), round(offset - shift, 9)
        if label:
            label = _common_name(label) if row.table.columns == list(_HEADERLESS[2]) else label
            score = row.number("confidence") / scale if row.get("confidence") else 1.0
            audioset_id = row.get("audioset_id") or None
            yield name, Event(label=label, audioset_id=audioset_id, start=onset, end=offset, confidence=score)
        elif named and "selection" not in row.cells:
            raise row.fault("event_label is empty")
        else:  # Editors let a stretch be marked and left without a name.
            unlabelled.append(row.line)
            yield name, None
    if unlabelled:
        notes.append(f"rows with no label were left out: {len(unlabelled)}, first on line {unlabelled[0]}")


def _common_name(label: str) -> str:
    """For Audacity, BirdNET writes "Turdus merula, Eurasian Blackbird" and "Dog, Dog"."""
    both = re.fullmatch(r"[A-Z][a-z]+ [a-z]+, ([A-Z].+)", label) or re.fullmatch(r"(.+), \1", label)
    return both[1] if both else label


def _tier_in_each_column(table: Table) -> tiers.TierFile:
    """ELAN's tab-delimited text, with "Separate column for each tier"."""
    times = re.compile(r"(Begin Time|End Time|Duration) - |File( Path)?$")
    rows = list(table)
    if len({row.get("filename") for row in rows}) > 1:
        raise EarwitnessError(f"{table.path}: holds several ELAN files: give each .eaf by itself")
    by_tier = {
        heading: [tiers.Interval(*read_span(row), row.get(column)) for row in rows if row.get(column)]
        for column, heading in zip(table.columns, table.header, strict=True)
        if not times.match(heading)
    }
    return tiers.TierFile(table.path, by_tier)


def _from_tiers(file: tiers.TierFile, kind: str) -> Iterator[_Named]:
    names = [name for name in file.tiers if tiers.tier_kind(name) == kind]
    if kind != "events" and any(map(tiers.tier_kind, file.tiers)):
        intervals = [interval for name in names for interval in file.intervals(name) if interval.text]
    else:
        intervals = file.events()
    for start, end, text in intervals:
        if not 0 <= start <= end < float("inf"):
            raise EarwitnessError(f"{file.path}: {text!r} cannot last from {start:g} to {end:g} s")
        yield "", Event(label=tidy(text), start=start, end=end)


def _by_recording(found: Iterable[_Named]) -> dict[str, list[Event]]:
    """Labels that differ only in case or spacing get their commonest spelling."""
    pairs = list(found)
    counts = Counter(event.label for _, event in pairs if event)
    folded = {label: re.sub(r"[ _]", "", label.casefold()) for label in counts}
    commonest = {folded[label]: label for label, _ in reversed(counts.most_common())}
    recordings: dict[str, list[Event]] = {name: [] for name, event in pairs if name or event}
    for name, event in pairs:
        if event:
            label = commonest[folded[event.label]]
            recordings[name].append(
                event if label == event.label else event.model_copy(update={"label": label})
            )
    return {name: sorted(events, key=lambda e: (e.start, e.end)) for name, events in recordings.items()}
