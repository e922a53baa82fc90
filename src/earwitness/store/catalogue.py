"""The timelines that a folder holds: its JSON files, and those that the ledger keeps for other formats.

A JSON file is parsed once, and again only when it changes. The file is the truth, since people edit it.
"""

import mmap
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from earwitness.errors import EarwitnessError
from earwitness.formats import ENDINGS
from earwitness.io.writes import checksum
from earwitness.ontology.classes import class_table
from earwitness.ontology.selection import admits
from earwitness.saved import read_timeline
from earwitness.store.identity import Sighting, stamp_of
from earwitness.store.inputs import is_media
from earwitness.store.listing import (
    ANALYSIS,
    FILE,
    Listing,
    base_name,
    forget_timeline,
    put_timeline,
    with_ids,
)
from earwitness.store.migration import migrate, migrate_file
from earwitness.store.store import Record, Store, parse_record
from earwitness.timeline import Timeline

MOST_HOURS = 10_000
_ROWS_PER_COMMIT = 2000
_CLOCK_FIELDS = ("recorded_at", "clock_source", "timezone", "timecode", "frame_rate", "drop_frame", "parts")


@dataclass(slots=True, eq=False)
class Entry:
    """One timeline, in the ledger's rows for `path` and `slot`, or else `held` in memory.

    `sources` say where its audio was last seen. `name` is what a user is shown. It `is_partial` if
    some of its pieces are stale, and were emptied. A review is `timed_by` the latest analysis of its
    audio, since a clock may be corrected after the review was saved.
    """

    listing: Listing
    path: str = ""
    slot: str = FILE
    stamp: str = ""
    sources: Sequence[Sighting] = ()
    held: Timeline | None = None
    name: str = ""
    is_partial: bool = False
    timed_by: "Entry | None" = None

    @classmethod
    def of(cls, timeline: Timeline, path: str = "", sources: Sequence[Sighting] = ()) -> "Entry":
        return cls(Listing.of(timeline), path, ANALYSIS, "", sources, timeline, timeline.source)

    @property
    def modified_ns(self) -> int:
        return int(self.stamp.split()[1]) if self.stamp else 0

    def read(self, store: Store) -> Timeline:
        """Its events and facts. Captions and other texts may be left out."""
        if self.held:
            return self.held
        if not (row := store.get("events", self.path, self.slot)):
            raise EarwitnessError(f"{self.path}: it changed while it was being read; try again")
        timeline = Timeline.model_validate_json(row[1])
        if not self.timed_by:
            return timeline
        latest = self.timed_by.read(store)
        return timeline.model_copy(update={name: getattr(latest, name) for name in _CLOCK_FIELDS})

    def take_clock_of(self, analysis: "Entry") -> None:
        own, latest = self.listing, analysis.listing
        places = [[(piece.recording_id, piece.offset) for piece in each.pieces] for each in (own, latest)]
        # Where only the time differs, a person has typed it into the review.
        is_typed = own.pieces[0].clock and own.clock_source in (None, latest.clock_source)
        is_asked_for = latest.clock_source == "--recorded-at" or latest.timezone != own.timezone
        if (
            own.review
            and latest.pieces[0].clock
            and places[0] == places[1]
            and (is_asked_for or not is_typed)
        ):
            pieces = [
                piece._replace(clock=its.clock) for piece, its in zip(own.pieces, latest.pieces, strict=True)
            ]
            self.listing = own._replace(
                pieces=pieces, clock_source=latest.clock_source, timezone=latest.timezone
            )
            self.timed_by = analysis


@dataclass
class Catalogue:
    """`failures` gets a line for each timeline that cannot be read, and `orphans` each name whose outputs are
    gone.
    """

    store: Store
    failures: list[str] = field(default_factory=list)
    on_progress: Callable[[str, float, float | None], object] = lambda *_: None
    orphans: list[str] = field(default_factory=list)
    _has_files: bool = True  # false spares a look-up for each JSON file of the folder in hand

    def in_folder(self, folder: str, names: Collection[str]) -> list[Entry]:
        """`names` are those of all its files. Rows about files that have gone are removed."""
        migrate(self.store, folder, names)
        prefix, real = os.path.join(folder, ""), os.path.realpath(folder)  # noqa: PTH118
        records = {
            name: text
            for (name, slot), (_, text) in self.store.rows("recordings", folder).items()
            if not slot
        }
        rows: dict[str, dict[str, tuple[str, str]]] = defaultdict(dict)
        for (name, slot), row in self.store.rows("listings", folder).items():
            rows[name][slot] = row
        saved = {name for name in names if name[0] != "." and name[-5:].lower() == ".json"}
        self._has_files = any(name[:-5] not in records for name in saved) and bool(
            self.store.rows("files", folder)
        )
        entries: list[Entry] = []
        for number, name in enumerate(everything := sorted(saved | rows.keys())):
            record = parse_record(real, text) if (text := records.get(name[:-5])) else None
            own = rows.get(name, {})
            analysis = own.pop(ANALYSIS, None)
            first = len(entries)
            if name in saved:
                entries += self._in_file(prefix + name, own, record, optional=record is None)
            else:  # deleting a review is how a person discards it
                for slot in own:
                    forget_timeline(self.store, prefix + name, slot)
            is_copied = name in saved and analysis and analysis[1] == own.get(FILE, ("", ""))[1]
            if record and analysis and not is_copied and not _has_outputs(name[:-5], record, names):
                self.orphans.append(prefix + name[:-5])
            elif record and analysis and not is_copied:
                sources = record.sources if record.is_audio else ()
                entries.append(Entry(Listing.parse(analysis[1]), prefix + name, ANALYSIS, "", sources))
                for review in entries[first:-1]:
                    review.take_clock_of(entries[-1])
            if not number % _ROWS_PER_COMMIT:
                self.store.commit()
                self.on_progress(f"{number:,} of {len(everything):,} timelines", number, len(everything))
        self.store.commit()
        return entries

    def in_file(self, path: Path) -> list[Entry]:
        """A timeline that was named, with any earlier reviews that were saved under its name."""
        migrate_file(self.store, path)
        rows, self._has_files = self.store.slots("listings", path), True
        rows.pop(ANALYSIS, None)
        entries = list(
            self._in_file(str(path), rows, self.store.record(path.with_suffix("")), optional=False)
        )
        self.store.commit()
        return entries

    def _in_file(
        self, path: str, rows: dict[str, tuple[str, str]], record: Record | None, optional: bool
    ) -> Iterator[Entry]:
        """`rows` are the file's (stamp, listing) by slot. They are brought up to date."""
        stamp = stamp_of(path)
        if not stamp and os.path.exists(path):  # noqa: PTH110 (reading a pipe could wait for ever)
            return
        sources = record.sources if record and record.is_audio else ()
        old_stamp, text = rows.get(FILE, ("", ""))
        listing = Listing.parse(text) if text else None
        if stamp != old_stamp or not stamp or (listing and sources and not listing.pieces[0].recording_id):
            try:
                listing = self._parse(path, stamp, rows, listing, sources, optional)
            except EarwitnessError as error:
                self.failures.append(str(error))
                if not (listing and listing.review):  # a typo in a review must not undo its verdicts
                    return
        if listing and not record and len(listing.pieces) == 1 and self._has_files:  # as by Timeline.save
            source = (written := self.store.written(path)) and written.source
            sources = [source] if source and source.recording_id == listing.pieces[0].recording_id else ()
        for slot, (its_stamp, text) in rows.items() if listing else ():
            its = listing if listing and slot == FILE else Listing.parse(text)
            yield Entry(its, path, slot, its_stamp, sources)

    def _parse(
        self,
        path: str,
        stamp: str,
        rows: dict[str, tuple[str, str]],
        earlier: Listing | None,
        sources: Sequence[Sighting],
        optional: bool,
    ) -> Listing | None:
        """None for other JSON, which is noted so that it is not read again."""
        store = self.store
        if not (timeline := _read(Path(path), optional)):
            store.put("listings", path, "", FILE, stamp)
            return None
        if not timeline.recording_id:  # it is from an older release, so it is of what was there before it
            known = [(piece.name, piece.recording_id) for piece in earlier.pieces] if earlier else []
            if not (known and known[0][1]):
                known = [(Path(path).stem, source.recording_id) for source in sources]
            if len(known) >= max(len(timeline.parts), 1) and known[0][0].startswith(
                base_name(timeline.source)
            ):
                timeline = with_ids(timeline, [each for _, each in known][: max(len(timeline.parts), 1)])

        def is_copy() -> bool:
            written = store.written(path)
            return bool(written and written.key and checksum(Path(path)) in written.checksums)

        if earlier and earlier.review and (kept := store.get("events", path)):
            rows[slot := f"review {rows[FILE][0]}"] = rows[FILE]
            store.put("listings", path, rows[slot][1], slot, rows[slot][0])
            store.put("events", path, kept[1], slot)
        listing = put_timeline(store, path, timeline, FILE, stamp, is_copy)
        # A review that was saved from a filtered page, or an excerpt's, lacks the verdicts on all the rest.
        for slot in rows.keys() - {FILE}:
            if not _is_narrower(listing, Listing.parse(rows[slot][1]), store.aliases):
                forget_timeline(store, path, slot)
                del rows[slot]
        rows[FILE] = stamp, listing.text()
        return listing


def _is_narrower(new: Listing, old: Listing, aliases: dict[str, str]) -> bool:
    """Whether the new timeline is of the old one's audio, but leaves out sounds, channels or time that it
    had.
    """
    stretches = {
        piece.recording_id: (piece.start - piece.offset, piece.end - piece.offset)
        for piece in new.pieces
        if piece.recording_id
    }
    ids = [aliases.get(piece.recording_id or "", piece.recording_id) for piece in old.pieces]
    pairs = [
        (stretches.get(each or "") or stretches.get(piece.recording_id or ""), piece)
        for each, piece in zip(ids, old.pieces, strict=True)
    ]
    if not any(stretch for stretch, _ in pairs):
        return False
    labels = (*class_table(), *old.totals) if new.filter and new.filter != old.filter else ()
    return (
        any(admits(old.filter, label) and not admits(new.filter, label) for label in labels)
        or bool(new.channels and not (old.channels and set(old.channels) <= set(new.channels)))
        or any(not s or s[0] > p.start - p.offset + 0.01 or s[1] < p.end - p.offset - 0.01 for s, p in pairs)
    )


def _has_outputs(stem: str, record: Record, names: Collection[str]) -> bool:
    return any(stem + ENDINGS[format] in names for format in record.outputs if format in ENDINGS)


def _read(path: Path, optional: bool) -> Timeline | None:
    """A folder may hold JSON of any kind. One that begins like a timeline, or is blank, is a damaged one."""
    try:
        with path.open("rb") as file:
            opening = file.read(200)
            is_blank = not opening.strip(b"\0 \r\n") and is_media(path.stem)
            optional &= not is_blank and not (b'"format_version"' in opening and b'"source"' in opening)
            if optional and opening and b"\0" not in opening:
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                    if content.find(b'"format_version"') < 0 or content.find(b'"duration"') < 0:
                        return None
    except OSError as error:
        raise EarwitnessError(f"{path}: cannot read: {error.strerror}") from error
    try:
        timeline = read_timeline(path)
    except EarwitnessError:
        if optional:
            return None
        raise
    return searchable(timeline, str(path))


def searchable(timeline: Timeline, name: str) -> Timeline:
    """Refuses the times, typed by hand, that counting by the hour could not get through."""
    if max([timeline.duration, *(event.end for event in timeline.events)]) > MOST_HOURS * 3600:
        raise EarwitnessError(f"{name}: it lasts over {MOST_HOURS:,} hours; are its times in seconds?")
    try:
        if timeline.recorded_at and datetime.fromisoformat(timeline.recorded_at).year > 9000:
            raise ValueError
    except ValueError:
        raise EarwitnessError(
            f"{name}: recorded_at: {timeline.recorded_at!r} is not an ISO 8601 time"
        ) from None
    return timeline
