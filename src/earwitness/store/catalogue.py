"""The timelines that a folder holds: its JSON files, and those that the ledger keeps for other formats.

A JSON file is parsed once, and again only when it changes. The file is the truth, since people edit it.
"""

import mmap
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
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
from earwitness.store.listing import ANALYSIS, FILE, Listing, base_name, search_texts, with_ids
from earwitness.store.migration import migrate, migrate_file
from earwitness.store.store import Aliases, Record, Row, Store, parse_record
from earwitness.timeline import Timeline

MOST_HOURS = 10_000
_ROWS_PER_COMMIT = 2000
_CLOCK_FIELDS = ("recorded_at", "clock_source", "timezone", "timecode", "frame_rate", "drop_frame", "parts")

OnProgress = Callable[[str, float, float | None], object]  # a text, the amount done, and the total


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
        """The timeline with its events and facts. Captions and other texts may be left out."""
        if self.held:
            return self.held
        if not (row := store.get("events", self.path, self.slot)):
            raise EarwitnessError(f"{self.path}: it changed while it was being read; try again")
        timeline, latest = Timeline.model_validate_json(row[1]), self.timed_by and self.timed_by.read(store)
        return timeline.updated(**{f: getattr(latest, f) for f in _CLOCK_FIELDS}) if latest else timeline

    def take_clock_of(self, analysis: "Entry") -> None:
        """Gives a review the clock of a later analysis, unless a person typed a time into the review."""
        own, new = self.listing, analysis.listing
        places = [[(piece.recording_id, piece.offset) for piece in each.pieces] for each in (own, new)]
        is_typed = own.pieces[0].clock and own.clock_source in (None, new.clock_source)
        is_asked_for = new.clock_source == "--recorded-at" or new.timezone != own.timezone
        if own.review and new.pieces[0].clock and places[0] == places[1] and (is_asked_for or not is_typed):
            pieces = [old._replace(clock=its.clock) for old, its in zip(own.pieces, new.pieces, strict=True)]
            self.listing = own._replace(pieces=pieces, clock_source=new.clock_source, timezone=new.timezone)
            self.timed_by = analysis


@dataclass
class Catalogue:
    """Unreadable timelines are added to `failures`, and names whose outputs are all deleted to `orphans`."""

    store: Store
    failures: list[str] = field(default_factory=list)
    on_progress: OnProgress = lambda *_: None
    orphans: list[str] = field(default_factory=list)

    def in_folder(self, folder: str, names: Collection[str]) -> list[Entry]:
        """`names` are those of all its files. Rows about files that have gone are removed."""
        migrate(self.store, folder, names)
        prefix, real = os.path.join(folder, ""), os.path.realpath(folder)  # noqa: PTH118
        records, rows = self.store.rows("recordings", folder), defaultdict[str, dict[str, Row]](dict)
        for (name, slot), row in self.store.rows("listings", folder).items():
            rows[name][slot] = row
        saved = {name for name in names if name[0] != "." and name[-5:].lower() == ".json"}
        unrecorded = {name for name in saved if (name[:-5], "") not in records}
        written = self.store.rows("files", folder) if unrecorded else {}
        entries: list[Entry] = []
        for number, name in enumerate(everything := sorted(saved | rows.keys())):
            stem, own, in_file = name[:-5], rows[name], []
            record = parse_record(real, records[stem, ""][1]) if (stem, "") in records else None
            analysis = own.pop(ANALYSIS, ("", ""))[1]
            if name in saved:
                in_file = self._in_file(prefix + name, own, record, (name, "") in written, is_named=False)
                entries += in_file
            else:  # deleting a review is how a person discards it
                for slot in own:
                    self.store.put_timeline(prefix + name, slot, None)
            # The ledger's own analysis is listed too, unless the JSON file is an unchanged copy of it.
            if record and analysis and not (name in saved and analysis == own.get(FILE, ("", ""))[1]):
                if any(stem + ENDINGS[format] in names for format in record.outputs if format in ENDINGS):
                    latest = Entry(Listing.parse(analysis), prefix + name, ANALYSIS, "", _audio(record))
                    entries.append(latest)
                    for review in in_file:
                        review.take_clock_of(latest)
                else:
                    self.orphans.append(prefix + stem)
            if not number % _ROWS_PER_COMMIT:
                self.store.commit()
                self.on_progress(f"{number:,} of {len(everything):,} timelines", number, len(everything))
        self.store.commit()
        return entries

    def in_file(self, path: Path) -> list[Entry]:
        """A timeline that was named, with any earlier reviews that were saved under its name."""
        migrate_file(self.store, path)
        rows = {slot: row for slot, row in self.store.slots("listings", path).items() if slot != ANALYSIS}
        entries = self._in_file(str(path), rows, self.store.record(path.with_suffix("")), True, is_named=True)
        self.store.commit()
        return entries

    def _in_file(
        self, path: str, rows: dict[str, Row], record: Record | None, may_be_ours: bool, is_named: bool
    ) -> list[Entry]:
        """`rows` are the file's stamps and listings by slot. They are brought up to date."""
        stamp, sources = stamp_of(path), _audio(record)
        if not stamp and os.path.exists(path):  # noqa: PTH110 (reading a pipe could wait for ever)
            return []
        old_stamp, text = rows.get(FILE, ("", ""))
        listing = Listing.parse(text) if text else None
        if stamp != old_stamp or not stamp or (listing and sources and not listing.pieces[0].recording_id):
            try:
                if not (is_named or record or _is_timeline(Path(path))):
                    self.store.put("listings", path, "", FILE, stamp)  # so that it is not read again
                    return []
                timeline = _identified(searchable(read_timeline(Path(path)), path), path, listing, sources)
                listing = self._note(path, stamp, rows, timeline)
            except EarwitnessError as error:
                self.failures.append(str(error))
                if not (listing and listing.review):  # a typo in a review must not undo its verdicts
                    return []
        if not listing:
            return []
        if may_be_ours and not record and len(listing.pieces) == 1:  # Timeline.save notes its audio
            source = (written := self.store.written(path)) and written.source
            sources = [source] if source and source.recording_id == listing.pieces[0].recording_id else ()
        listings = {slot: listing if slot == FILE else Listing.parse(rows[slot][1]) for slot in rows}
        return [Entry(each, path, slot, rows[slot][0], sources) for slot, each in listings.items()]

    def _note(self, path: str, stamp: str, rows: dict[str, Row], timeline: Timeline) -> Listing:
        """Puts a new or changed file in the ledger and in `rows`. Reviews that it does not cover stay."""
        store, (old_stamp, old_text) = self.store, rows.get(FILE, ("", ""))

        def is_copy() -> bool:
            written = store.written(path)
            return bool(written and written.key and checksum(Path(path)) in written.checksums)

        if old_text and Listing.parse(old_text).review and (events := store.get("events", path)):
            rows[slot := f"review {old_stamp}"] = rows[FILE]
            store.put_timeline(path, slot, (old_text, events[1]), old_stamp)
        store.put_timeline(path, FILE, texts := search_texts(timeline, is_copy), stamp)
        rows[FILE], listing = (stamp, texts[0]), Listing.parse(texts[0])
        # A review that was saved from a filtered page, or an excerpt's, lacks the verdicts on all the rest.
        for slot in rows.keys() - {FILE}:
            if not _is_narrower(listing, Listing.parse(rows[slot][1]), store.aliases):
                store.put_timeline(path, slot, None)
                del rows[slot]
        return listing


def searchable(timeline: Timeline, name: str) -> Timeline:
    """Refuses mistyped times, which would make counting by the hour overflow or take too long."""
    if timeline.last_second > MOST_HOURS * 3600:
        raise EarwitnessError(f"{name}: it lasts over {MOST_HOURS:,} hours; are its times in seconds?")
    with suppress(ValueError):
        if not timeline.recorded_at or datetime.fromisoformat(timeline.recorded_at).year <= 9000:
            return timeline
    raise EarwitnessError(f"{name}: recorded_at: {timeline.recorded_at!r} is not an ISO 8601 time")


def _audio(record: Record | None) -> Sequence[Sighting]:
    return record.sources if record and record.is_audio else ()


def _identified(timeline: Timeline, path: str, old: Listing | None, sources: Sequence[Sighting]) -> Timeline:
    """A timeline of an older release has no ids, so it takes those known for its path, if the name fits."""
    known = [(Path(path).stem, source.recording_id) for source in sources]
    if old and old.pieces[0].recording_id:
        known = [(piece.name, piece.recording_id or "") for piece in old.pieces]
    files = max(len(timeline.parts), 1)
    if timeline.recording_id or len(known) < files or not known[0][0].startswith(base_name(timeline.source)):
        return timeline
    return with_ids(timeline, [recording_id for _, recording_id in known[:files]])


def _is_narrower(new: Listing, old: Listing, aliases: Aliases) -> bool:
    """Whether the new timeline is of the old one's audio, but leaves out some sounds, channels or time."""
    spans = {p.recording_id: (p.start - p.offset, p.end - p.offset) for p in new.pieces if p.recording_id}
    pairs = [(spans.get(aliases[p.recording_id]) or spans.get(p.recording_id or ""), p) for p in old.pieces]
    labels = (*class_table(), *old.totals) if new.filter and new.filter != old.filter else ()
    return any(span for span, _ in pairs) and (
        any(admits(old.filter, label) and not admits(new.filter, label) for label in labels)
        or bool(new.channels and not (old.channels and set(old.channels) <= set(new.channels)))
        or any(not s or s[0] > p.start - p.offset + 0.01 or s[1] < p.end - p.offset - 0.01 for s, p in pairs)
    )


def _is_timeline(path: Path) -> bool:
    """A folder may hold any JSON. A file that is blank, or begins like a timeline, is taken for one."""
    try:
        with path.open("rb") as file:
            if not (opening := file.read(200)).strip(b"\0 \r\n"):
                return is_media(path.stem)
            if b'"format_version"' in opening and b'"source"' in opening:
                return True
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                has_fields = content.find(b'"format_version"') >= 0 and content.find(b'"duration"') >= 0
        return (has_fields or b"\0" in opening) and bool(read_timeline(path))  # UTF-16 has null bytes
    except EarwitnessError:
        return False
    except OSError:
        return True  # reading it will name the cause
