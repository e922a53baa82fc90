"""Timed events as DCASE, TUT, AudioSet, EPIC-SOUNDS, Raven, BirdNET, Audacity, ELAN and Praat save them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from statistics import median_low
from typing import Any

from earwitness.errors import EarwitnessError
from earwitness.formats import read_tiers as tiers
from earwitness.formats import verdicts as marks
from earwitness.formats.verdicts import Verdict, VerdictColumns
from earwitness.io import tables
from earwitness.io.names import stem
from earwitness.io.reading import read_decoded, read_text
from earwitness.io.tables import Columns, Table, TableRow, is_number, label_key, tidy
from earwitness.io.text import counted
from earwitness.saved import as_relabelled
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
_OURS = ("part", "part_start", "audioset_id")
_OPTIONAL = {
    **dict.fromkeys((*_LABELS, *_RAVEN, *_OURS, "channel", "channels", "tier"), ()),
    "corrected_label": (
        *("correct_label", "true_label", "new_label", "correction", "manual_id"),
        *("corrected_species", "correct_species", "true_species"),
    ),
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
    r"|status|checked|verified|classid|labelid"
)
_CHANNEL = re.compile(r"(?<![\d.])[1-9]\d{0,3}")
_FEW_SHOT_MARKS = {"POS", "NEG", "UNK"}
_ROW_NUMBERS = ("id", "index", "#", "no", "row", "unnamed0", "eventid")

# Two columns that give one time may differ by this much, once a spreadsheet has rounded them.
_ROUNDING_SECONDS = 0.02
# In a table of one file, a smaller difference between those columns is an edit, not an earlier file.
_SHORTEST_FILE_SECONDS = 5

_Row = tuple[str, Event | None, Verdict]
"""A recording's name, one of its events, and the verdict on that. A row may name a recording and no event."""


@dataclass
class EventTable:
    """Each recording's events, by onset. A table with no filenames is one recording, named "".

    Rows that a person marked wrong or unsure are not in `events`. If the table `has_verdicts`, the rows
    that were marked right are `confirmed`. `notes` tell the user what was left out or converted.
    """

    events: dict[str, list[Event]] = field(default_factory=dict)
    rejected: dict[str, list[Event]] = field(default_factory=dict)
    unsure: dict[str, list[Event]] = field(default_factory=dict)
    has_verdicts: bool = False
    notes: list[str] = field(default_factory=list)


def read_event_table(
    path: Path,
    *,
    encoding: str | None = None,
    by_part: bool = False,
    tier: str = "events",
    any_scale: bool = False,
) -> EventTable:
    """Read a table, or an ELAN or Praat file.

    With `by_part`, our CSV of a joined recording gives each file its own events, in its own time. `tier` is
    the kind of tier to read. With `any_scale`, confidences serve only to rank, and may be any numbers.
    """
    if path.suffix.lower() in tiers.ENDINGS:
        return _grouped(_from_tiers(tiers.read_tiers(path, encoding=encoding), tier), [])
    text, notes = read_decoded(path, encoding)
    if not text.strip("\t\r\n ,;\0"):
        return EventTable()
    if (table := _open(path, lines := tables.split_lines(text))) is None:
        weak = tables.with_header(path, lines, {"filename": FILENAME, "event_labels": ()}, {})
        hint = "; `evaluate classes` reads weak labels" if weak else ""
        raise tables.unknown_table(path, lines, _NEEDED + hint)
    if table.heading("onset").startswith("Begin Time - "):
        return _grouped(_from_tiers(_tier_in_each_column(table), tier), notes)
    if not (rows := list(table)):
        return EventTable(notes=notes)
    if not set(_LABELS) & set(table.columns):
        rows = _with_labels(rows)
    if marks.is_yes_or_no(rows, "corrected_label"):  # as under the heading "Correct species?"
        rows = _renamed(rows, "corrected_label", table.heading("corrected_label"))
    verdicts = marks.verdict_columns(rows, others := _other_columns(rows[0].table))
    marks.check_unexplained(rows, others := [column for column in others if column not in verdicts], notes)
    rows = _raven_selections(rows, others, verdicts) if _is_raven(table) else _named_rows(rows, others, tier)
    scale = 1.0 if any_scale else _confidence_scale(rows, notes)
    return _grouped(_from_rows(rows, verdicts, scale, by_part, notes), notes)


def read_events(path: Path, notes: list[str] | None = None, **options: Any) -> dict[str, list[Event]]:
    """The `events` of `read_event_table`, with its notes added to `notes`.

    None is `confirmed`, because a timeline made from them would then count as a review and be kept from
    following the next edit of the table.
    """
    table = read_event_table(path, **options)
    notes = [] if notes is None else notes
    notes += table.notes
    for marked, events in (("wrong", table.rejected), ("unsure", table.unsure)):
        if count := sum(map(len, events.values())):
            notes.append(f"left out {counted(count, 'row')} marked {marked}")
    listed = table.events.items()
    return {name: [e.updated(confirmed=False) if e.confirmed else e for e in own] for name, own in listed}


def is_event_table(path: Path) -> bool:
    """An empty file is an event table too: Audacity saves one for a track with no labels."""
    if path.suffix.lower() in tiers.ENDINGS:
        return True
    return not (text := read_text(path)).strip() or _open(path, tables.split_lines(text)) is not None


def read_span(row: TableRow) -> tuple[float, float]:
    onset = row.number("onset")
    ends = "offset" in row.table.columns
    offset = row.number("offset") if ends else round(onset + row.number("duration"), 9)
    if onset < 0:
        raise row.fault(f"onset {onset:g} is before the start of the recording")
    if offset < onset:
        raise row.fault(f"offset {offset:g} is before onset {onset:g}")
    return onset, offset


def _open(path: Path, lines: list[str]) -> Table | None:
    headed = (tables.with_header(path, lines, times, _OPTIONAL) for times in (*_TIMES, _KALEIDOSCOPE))
    numeric = ("onset", "offset", "duration", "confidence")
    table = next(filter(None, headed), None) or tables.without_header(path, lines, _HEADERLESS, {}, numeric)
    if table and (_is_raven(table) or (not table.header and table.columns[0] == "onset")):
        # Raven and Audacity never quote, but another program may have quoted every cell since.
        top = "".join(lines[: tables.HEADER_WITHIN_LINES]) if table.header else table.body
        return replace(table, keeps_quotes=not re.search(r'\A\s*"|"Begin Time', top))
    return table


def _is_raven(table: Table) -> bool:
    return label_key(table.heading("onset")).startswith("begintime") and bool({*_RAVEN} & {*table.columns})


def _other_columns(table: Table) -> list[str]:
    ours = {"", "onset", "offset", "duration", *_OPTIONAL}
    return [column for column in table.columns if column not in ours]


def _renamed(rows: list[TableRow], old: str, new: str) -> list[TableRow]:
    table = replace(rows[0].table, columns=[new if name == old else name for name in rows[0].table.columns])
    return [TableRow(table, row.line, row.cells | {old: "", new: row.get(old)}) for row in rows]


def _with_labels(rows: list[TableRow]) -> list[TableRow]:
    """Find the labels of a table in which no heading is one of `_LABELS`."""
    table = rows[0].table
    cells = {column: {row.get(column).upper() for row in rows} for column in _other_columns(table)}
    # DCASE's few-shot tables have a column for each class.
    if classes := [column for column in cells if set() < cells[column] - {""} <= _FEW_SHOT_MARKS]:
        table = replace(table, columns=[*(c for c in table.columns if c not in classes), "label", "present"])
        ticks = ((row, {"label": column, "present": row.get(column)}) for row in rows for column in classes)
        return [TableRow(table, row.line, row.cells | mark) for row, mark in ticks if mark["present"]]
    # Raven's users name their own annotation column. Its measurements are numbers, dates or file names.
    worded = [column for column in cells if any(re.search(r"[^\W\d]{2}", cell) for cell in cells[column])]
    worded = [column for column in worded if not marks.is_yes_or_no(rows, column)]
    named = {c for c in worded if not re.match(r"(?i)(begin|end) |notes?$|comments?$", c)}
    if len(named := named - {*marks.verdict_columns(rows, worded)}) != 1 or not _is_raven(table):
        raise table.lacking(_NEEDED)
    return _renamed(rows, named.pop(), "annotation")


def _named_rows(rows: list[TableRow], others: list[str], tier: str) -> list[TableRow]:
    """Give the rows of any table but Raven's their filename. `others` are the unknown columns."""
    if rows[0].table.columns == list(_HEADERLESS[-1]) and not any(row.get("scene") for row in rows):
        rows = _renamed(rows, "filename", "tier")  # ELAN's text, with no participant or duration
    table = rows[0].table
    if "tier" in table.columns:
        if not table.header and all((row.get("onset") + row.get("offset")).isdigit() for row in rows):
            raise rows[0].fault("the times may be milliseconds: export them from ELAN as ss.msec")
        return [row for row in rows if tiers.tier_kind(row.get("tier")) == tier] or rows
    if "folder" in table.columns and len({row.get("folder") for row in rows}) > 1:
        for row in rows:
            row.cells["filename"] = f"{row.get('folder')}/{row.text('filename')}"
    elif "filename" not in table.columns:
        if column := _column_of_files(rows, others):
            return _renamed(rows, column, "filename")
        _refuse_unknown_names(rows, others)
    return rows


def _column_of_files(rows: list[TableRow], columns: list[str]) -> str:
    """The column, whatever its heading, in which every cell ends like a recording's name, or ""."""
    cells = {column: {row.get(column) for row in rows} for column in columns}
    return next((c for c in cells if all(stem(cell) != PureWindowsPath(cell).name for cell in cells[c])), "")


def _refuse_unknown_names(rows: list[TableRow], columns: list[str]) -> None:
    """Refuse a column that may name recordings, since ignoring it would merge their events."""
    for column in columns:
        cells, key = {row.get(column) for row in rows}, label_key(column)
        if len(cells) < 2 or "" in cells or _REMARKS.search(key) or marks.is_property(column):
            continue
        whole_numbers = all(map(str.isdigit, cells))
        counts_rows = whole_numbers and len(cells) == len(rows) and key in _ROW_NUMBERS
        if not counts_rows and (whole_numbers or not all(map(is_number, cells))):
            doubt = f"no column is named filename, but {column!r} may tell recordings apart"
            advice = "rename it to filename if it does, or else to notes"
            raise EarwitnessError(f"{rows[0].table.path}: {doubt}: {advice}")


def _raven_selections(rows: list[TableRow], others: list[str], verdicts: VerdictColumns) -> list[TableRow]:
    """One row for each selection, with its file as filename. Raven writes a row for each view and channel."""
    folders = {PureWindowsPath(path).parent for path in {row.get("begin_path") for row in rows} if path}
    names = ["begin_path", "begin_file"] if len(folders) > 1 else ["begin_file", "begin_path"]
    names += ["filename", _column_of_files(rows, others)]
    # Raven calls a mono recording channel 1, and so do we where channels were mixed.
    has_channels = any(row.get("channel") not in ("", "1") for row in rows)
    selections: dict[object, TableRow] = {}
    for row in rows:
        row.cells["filename"] = next(filter(None, map(row.get, names)), "")
        key = read_span(row), *map(row.get, ("selection", "filename", *_LABELS))
        first = selections.setdefault(key, row)
        first.cells["channels"] = f"{first.get('channels')} {row.get('channel')}" if has_channels else ""
        # In a spreadsheet, people mark just one of a selection's rows.
        first.cells.update({c: row.get(c) for c in (*verdicts, "corrected_label") if not first.get(c)})
    several = len({row.get("begin_path") or row.get("begin_file") for row in rows} - {""}) > 1
    for row in rows:
        if several and not row.get("file_offset"):
            raise row.fault("Begin Time runs on across files: add Raven's File Offset (s) measurement")
    return list(selections.values())


def _shifts(rows: list[TableRow], name: str, own_time: str, notes: list[str]) -> dict[int, float]:
    """For each line, what to subtract from its times to get those within its own file.

    Raven's times, and ours for a join, run on from file to file. The column `name` has a row's file, and
    `own_time` its onset in that file. That column is stale where someone has edited the onset, so the
    start of a file is the difference between the two that most of its rows agree on.
    """
    files: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for row in (row for row in rows if row.get(own_time)):
        files[row.get("filename"), row.get(name)][row.line] = row.number("onset") - row.number(own_time)
    shifts, edited, table = dict[int, float](), list[int](), rows[0].table
    onset, own_time = table.heading("onset"), table.heading(own_time)
    for (_, file), differences in files.items():
        start = median_low(differences.values())
        is_small = len(files) == 1 and start < _SHORTEST_FILE_SECONDS and name == "filename"
        start = 0.0 if is_small or min(differences.values()) <= _ROUNDING_SECONDS else start
        differing = [line for line, each in differences.items() if abs(each - start) > _ROUNDING_SECONDS]
        if (not file and (start or differing)) or (start and 2 * len(differing) >= len(differences)):
            hint = "" if file else "; if the selections lie in several files, add Raven's Begin File"
            row = TableRow(table, (differing or [*differences])[0], {})
            raise row.fault(f"{onset} and {own_time} disagree: if you edited one, edit both{hint}")
        if start and len(files) == 1 and name == "filename":
            notes.append(f"{onset} seems to run on from earlier files, so the times are those of {own_time}")
        shifts |= (differences if start else {}) | dict.fromkeys(differing, start)
        edited += differing
    if edited:
        notes.append(f"{onset} was followed where {own_time} disagrees, first on line {min(edited)}")
    return shifts


def _confidence_scale(rows: list[TableRow], notes: list[str]) -> float:
    """100 for a column of percentages without their signs, else 1."""
    scored = [(row, row.number("confidence")) for row in rows if row.get("confidence")]
    bare = [value for row, value in scored if not row.get("confidence").endswith("%")]
    has_sign = "%" in rows[0].table.heading("confidence")
    is_large = max(bare, default=0) > 1 and not any(0 < value < 1 for value in bare)
    scale = 100.0 if (has_sign or is_large) and len(bare) == len(scored) > 0 else 1.0
    for row, value in scored:
        if not 0 <= value <= scale:
            raise row.fault(f"confidence {row.get('confidence')} is neither from 0 to 1 nor a percentage")
    if scale == 100:
        notes.append("the table's confidences were read as percentages")
    return scale


def _from_rows(
    rows: list[TableRow], verdicts: VerdictColumns, scale: float, by_part: bool, notes: list[str]
) -> Iterator[_Row]:
    by_part = by_part and any(row.get("part") for row in rows)
    file, own_time = ("part", "part_start") if by_part else ("filename", "file_offset")
    shifts, names = _shifts(rows, file, own_time, notes), {row.get(file) for row in rows} - {""}
    unlabelled = []
    for row in rows:
        # A row that was added by hand to the table of one recording need not repeat its name.
        name = row.text(file) if len(names) > 1 else next(iter(names), "")
        corrected = marks.corrected_label(row)
        label = tidy(next(filter(None, map(row.get, _LABELS)), corrected))
        # BirdNET gives a recording with no detection a row of "nocall".
        if not (label or row.get("onset") or row.get("offset")) or label == "nocall":
            yield name, None, ""
        elif by_part and not row.get(own_time):
            raise row.fault("a row of a joined recording needs its part and part_start")
        elif label:
            event = _event(row, label, scale, shifts.get(row.line, 0))
            verdict = marks.verdict_of(row, verdicts)
            if corrected and label_key(corrected) != label_key(event.label):
                yield name, event, "wrong"
                event = event.updated(label=corrected, audioset_id=None, confidence=1.0)
                verdict = ""
            yield name, event.updated(confirmed=True) if corrected or verdict == "right" else event, verdict
        elif names and "selection" not in row.cells:
            raise row.fault("event_label is empty")
        else:  # Editors let a stretch be marked and left without a name.
            unlabelled.append(row.line)
            yield name, None, ""
    if unlabelled:
        notes.append(f"rows with no label were left out: {len(unlabelled)}, first on line {unlabelled[0]}")


def _event(row: TableRow, label: str, scale: float, shift: float) -> Event:
    start, end = [max(0.0, round(time - shift, 9)) for time in read_span(row)] if shift else read_span(row)
    # In tables other than ours and Raven's, a column named channels is more likely to count them.
    channels = row.get("channels") if "level_dbfs" in row.cells or "selection" in row.cells else ""
    name = _common_name(label) if row.table.columns == list(_HEADERLESS[2]) else label
    class_id = row.get("audioset_id") or None
    score = row.number("confidence") / scale if row.get("confidence") else 1.0
    numbers = [*dict.fromkeys(map(int, _CHANNEL.findall(channels)))] if channels else []
    event = Event(label=name, audioset_id=class_id, start=start, end=end, confidence=score, channels=numbers)
    # In our CSV, a label that was edited by hand still has the old label's id beside it.
    return as_relabelled(event) if event.audioset_id else event


def _common_name(label: str) -> str:
    """The common name in BirdNET's labels for Audacity: "Turdus merula, Eurasian Blackbird", "Dog, Dog"."""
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


def _from_tiers(file: tiers.TierFile, kind: str) -> Iterator[_Row]:
    names = [name for name in file.tiers if tiers.tier_kind(name) == kind]
    if kind != "events" and any(map(tiers.tier_kind, file.tiers)):
        intervals = [interval for name in names for interval in file.intervals(name) if interval.text]
    else:
        intervals = file.events()
    for start, end, text in intervals:
        if not 0 <= start <= end < float("inf"):
            raise EarwitnessError(f"{file.path}: {text!r} cannot last from {start:g} to {end:g} s")
        yield "", Event(label=tidy(text), start=start, end=end), ""
    if not intervals and any(file.tiers.values()):
        yield "", None, ""


def _grouped(found: Iterable[_Row], notes: list[str]) -> EventTable:
    """Group rows by recording and verdict. Labels that differ in case or spacing get their commonest form."""
    rows = list(found)
    labels = (event.label for _, event, _ in rows if event)
    spellings = tables.commonest_spellings(labels, lambda label: re.sub(r"[ _]", "", label.casefold()))
    names = dict.fromkeys(name for name, event, _ in rows if name or event)
    events, rejected, unsure = ({name: list[Event]() for name in names} for _ in range(3))
    timed = [(name, event, verdict) for name, event, verdict in rows if event]
    for name, event, verdict in sorted(timed, key=lambda row: (row[1].start, row[1].end)):
        label = spellings[event.label]
        group = rejected if verdict == "wrong" else unsure if verdict == "unsure" else events
        group[name].append(event if label == event.label else event.updated(label=label))
    if rows and not timed:
        notes.append("none of its rows is an event, with a label and times")
    return EventTable(events, rejected, unsure, any(verdict == "right" for *_, verdict in rows), notes)
