"""The timelines in the files and folders that a user names: saved, kept in a ledger, or made now."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Self

from earwitness.driver.driver import Described, Driver
from earwitness.errors import EarwitnessError, Notes, noting_failure
from earwitness.formats.json import is_live_log, read_log
from earwitness.io.clocks import clock_keys, with_starts
from earwitness.io.text import counted
from earwitness.ontology.classes import SoundClass
from earwitness.settings import Settings
from earwitness.store.catalogue import Catalogue, Entry, searchable
from earwitness.store.identity import Sighting
from earwitness.store.inputs import (
    Job,
    distinct_names,
    is_audio,
    is_media,
    is_timeline,
    may_be_media,
    visible,
    walk,
)
from earwitness.store.listing import ANALYSIS, base_name
from earwitness.store.overlap import View, count_once
from earwitness.store.repeated_hour import settle_clocks
from earwitness.store.store import Record, Store
from earwitness.timeline import Timeline

# A search leaves a ledger in a folder that has none only if there are this many timelines to parse.
FEWEST_WORTH_A_LEDGER = 200
LOG_ENDINGS = (".jsonl", ".ndjson", ".log")

OnProgress = Callable[[str, float, float | None], object]


class Archive:
    """Use it in a `with` block.

    Recordings that have no current timeline are described when `views` is first read.

    Unless it `describes`, they are only listed, as `undescribed`. `recordings` are all that were found, and
    `seen` the audio files that are identified, both by their real paths.
    """

    def __init__(
        self,
        sources: Sequence[Path | Described],
        driver: Driver,
        on_progress: OnProgress = lambda *_: None,
        *,
        describes: bool = True,
    ) -> None:
        self.driver, self.on_progress = driver, on_progress
        self.notes, self.store = Notes(), Store(is_cache=True)
        self.seen: dict[str, Sighting] = {}
        self._sources, self._describes = sources, describes
        self._named_files: set[Entry] = set()  # their folders were not walked for recordings
        self._folders: list[str] = []
        self.undescribed: list[Job] = []
        self._last_seen: dict[str, Sighting] = {}
        self.recordings: dict[str, Job] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.store.__exit__(*error)
        self.notes.failures[:] = dict.fromkeys(self.notes.failures)

    def own_classes(self) -> Sequence[SoundClass]:
        """Those of the user's own detector or taught sounds, if any are to describe recordings."""
        settings = self.driver.settings
        return (
            self.driver.pipeline.classes if settings.sounds or settings.detector != Settings.detector else ()
        )

    @property
    def saved_labels(self) -> set[str]:
        """Those of the timelines that exist already. Nothing is described for this."""
        return {label for entry in self.saved for label in entry.listing.totals}

    @cached_property
    def labels(self) -> set[str]:
        return {label for view in self.views for entry in view.entries for label in entry.listing.totals}

    @cached_property
    def views(self) -> list[View]:
        """Each recording once, by name."""
        entries, stale = self._without_stale(self.saved)
        entries += self._describe_rest(entries)
        current = {self._id(piece.recording_id) for entry in entries for piece in entry.listing.pieces}
        for entry, now in stale.items():
            line = f"{_shown(entry)}: stale, and left out: {now.path} has changed since it was described"
            if now.recording_id in current:
                self.notes.warnings.append(line)
            else:
                self.notes.failures.append(f"{line}; describe it again")
        result = count_once(entries, self.store.aliases)
        if zone := self.driver.settings.timezone:
            settle_clocks([view.entry for view in result.views], zone)
        if repeats := [
            (loser, winner) for loser, winner in result.repeats.items() if loser.path != winner.path
        ]:
            loser, winner = (_shown(each) or each.name for each in repeats[0])
            self.notes.warnings.append(
                f"{counted(len(repeats), 'timeline')} repeating a recording, which counts once;"
                f" {loser} gives way to {winner}"
            )
        _name_apart([view.entry for view in result.views])
        return sorted(result.views, key=lambda view: view.entry.name)

    def read(self, views: Sequence[View]) -> Iterator[tuple[View, Timeline]]:
        """Their events, one timeline in memory at a time."""
        for number, view in enumerate(views):
            if not number % 200:
                self.on_progress(f"{number:,} of {len(views):,} timelines", number, len(views))
            with noting_failure(self.notes.failures):
                timeline = view.read(self.store)
                if zone := self.driver.settings.timezone:
                    clocks = [piece.clock for piece in view.entry.listing.pieces]
                    timeline = with_starts(timeline, clocks).model_copy(update={"timezone": zone})
                yield view, timeline

    @cached_property
    def saved(self) -> list[Entry]:
        catalogue, entered = Catalogue(self.store, self.notes.failures, self.on_progress), set[str]()
        entries: list[Entry] = []
        for source in self._sources:
            if isinstance(source, Described):
                with noting_failure(self.notes.failures):
                    entries.append(
                        Entry.of(searchable(source.timeline, source.timeline.source), "", source.audio)
                    )
            elif os.path.isdir(source):  # noqa: PTH112 (never raises)
                entries += self._in_folder(source, catalogue, entered)
            elif source.suffix.lower() in LOG_ENDINGS[:2] or (not is_media(source) and is_live_log(source)):
                entries += self._in_log(source)
            elif is_timeline(source):
                self.store.enter(source.parent)
                entries += (named := _named(catalogue.in_file(source), ""))
                self._named_files.update(named)
            else:
                self.recordings.setdefault(os.path.realpath(source), Job(source, Path(source.name)))
        return entries

    def _in_folder(self, folder: Path, catalogue: Catalogue, entered: set[str]) -> list[Entry]:
        self._folders.append(os.path.join(os.path.realpath(folder), ""))  # noqa: PTH118
        tree = list(walk(folder, self.notes.failures, entered))
        saved = sum(name.endswith(".json") for _, names in tree for name in names)
        with noting_failure(self.notes.failures):
            self.store.enter(folder, is_large=saved >= FEWEST_WORTH_A_LEDGER)
        entries, recordings = list[Entry](), 0
        for parent, names in tree:
            inside = Path(parent).relative_to(folder)
            prefix = f"{inside.as_posix()}/".removeprefix("./")
            for log in sorted(
                visible(parent, (name for name in names if name.lower().endswith(LOG_ENDINGS)))
            ):
                entries += self._in_log(log, prefix) if is_live_log(log) else []
            with noting_failure(self.notes.failures):
                entries += _named(catalogue.in_folder(parent, names), prefix)
                recordings += self._note_recordings(parent, inside, names)
        if tree and not entries and not recordings and not self.notes.failures:
            self.notes.failures.append(f"{folder}: no timelines or recordings in this folder")
        return entries

    def _note_recordings(self, parent: str, inside: Path, names: set[str]) -> int:
        """Adds one folder's audio files to `recordings`, and gives their number."""
        if not (
            media := {name for name in names if name[0] != "." and (is_media(name) or may_be_media(name))}
        ):
            return 0
        media -= {
            name for name, _ in self.store.rows("files", parent)
        }  # the files of --cut are no recordings
        with os.scandir(parent) as files:
            plain = {file.name for file in files if file.is_file(follow_symlinks=False)}
        here, real, count = Path(parent), os.path.realpath(parent), 0
        for name in sorted(name for name in media if name in plain or visible(parent, [name])):
            job = Job(here / name, inside / name, optional=not is_media(name))
            self.recordings.setdefault(
                f"{real}{os.sep}{name}" if name in plain else os.path.realpath(job.source), job
            )
            count += not job.optional or is_audio(job.source)
        return count

    def _in_log(self, path: Path, inside: str = "") -> list[Entry]:
        """Each run of live input that wrote to this file."""
        with noting_failure(self.notes.failures):
            runs = read_log(path, self.notes.warnings)
            return _named([Entry.of(searchable(run, str(path))) for run in runs], inside)
        return []

    def _without_stale(self, entries: list[Entry]) -> tuple[list[Entry], dict[Entry, Sighting]]:
        """A timeline is stale where its file now holds other audio, unless its own audio is known elsewhere.

        Gives the entries less their stale pieces, and for each that had any, the file that has changed.
        """
        replaced: dict[str | None, Sighting] = {}
        self._last_seen = {source.path: source for entry in entries for source in entry.sources}
        for entry in entries:
            for piece, now in zip(entry.listing.pieces, self._current_sources(entry), strict=False):
                if (
                    now
                    and piece.recording_id
                    and now.recording_id not in (piece.recording_id, self._id(piece.recording_id))
                ):
                    replaced[self._id(piece.recording_id)] = now
        self.store.commit()
        if not replaced:
            return list(entries), {}
        for job in self.recordings.values():
            with suppress(EarwitnessError):
                self._sight(job.source)
        for now in self.seen.values():
            replaced.pop(now.recording_id, None)
        kept, stale = [], {}
        for entry in entries:
            pieces = entry.listing.pieces
            changes = [replaced.get(self._id(piece.recording_id)) for piece in pieces]
            if change := next(filter(None, changes), None):
                stale[entry] = change
            if change and not all(changes):  # the other parts of a join still hold
                emptied = [
                    piece._replace(end=piece.start) if now else piece
                    for piece, now in zip(pieces, changes, strict=True)
                ]
                entry.listing, entry.is_partial = entry.listing._replace(pieces=emptied), True
            if not all(changes):
                kept.append(entry)
        return kept, stale

    def _current_sources(self, entry: Entry) -> list[Sighting | None]:
        """What now lies where each piece's audio was last seen, or else where the timeline's names lead."""
        pieces, known = entry.listing.pieces, entry.sources
        if not known and not (entry.path and (self.recordings or entry in self._named_files)):
            return []
        is_recorded = [source.recording_id for source in known] == [piece.recording_id for piece in pieces]
        places = [source.path for source in known]
        if not is_recorded:
            folder = os.path.dirname(known[0].path) if known else self.store.split(entry.path)[0]  # noqa: PTH120
            places = [os.path.normpath(f"{folder}{os.sep}{piece.name}") for piece in pieces]
        if not pieces[0].recording_id:  # with no id to check, it is taken to be of the audio beside it
            for place in places:
                self.recordings.pop(place, None)
            return []
        now = list(map(self._sight_if_there, places))
        if now != known and not entry.held and (is_recorded or not known):
            self._note_sources(entry, [each for each in now if each])
        return now

    def _note_sources(self, entry: Entry, sources: list[Sighting]) -> None:
        """Audio that was touched but is the same gets its new stamp, or every search would read it again."""
        if [each.recording_id for each in sources] == [
            self._id(p.recording_id) for p in entry.listing.pieces
        ]:
            stem, entry.sources = entry.path[:-5], sources
            ids = zip((piece.recording_id or "" for piece in entry.listing.pieces), sources, strict=True)
            self.store.put_aliases(
                stem, {old: now.recording_id for old, now in ids if old != now.recording_id}
            )
            # Without its digest of reviews the record is not up to date, so `describe` still reads new tags.
            self.store.put_record(
                stem, (self.store.record(stem) or Record([]))._replace(sources=sources, reviews="")
            )

    def _sight_if_there(self, path: str) -> Sighting | None:
        """An archive's audio is often offline."""
        if path in self.seen:
            return self.seen[path]
        if (earlier := self._last_seen.get(path)) and earlier.is_untouched:
            return self.seen.setdefault(path, earlier)
        with suppress(EarwitnessError):
            if os.path.isfile(path):  # noqa: PTH113 (never raises)
                return self._sight(Path(path))
        return None

    def _sight(self, path: Path) -> Sighting:
        location = os.path.realpath(path)
        self.seen[location] = self.store.sight(path, self.seen.get(location))
        return self.seen[location]

    def _describe_rest(self, entries: list[Entry]) -> list[Entry]:
        """The recordings that have no whole timeline. Of two copies, one is described."""
        if not self._describes:
            held = {(source.path, source.recording_id) for entry in entries for source in entry.sources}
            current = {path for path, now in self.seen.items() if (path, now.recording_id) in held}
            self.undescribed = [job for path, job in self.recordings.items() if path not in current]
        if not (self.recordings and self._describes):
            return []
        found: dict[Job, Sighting] = {}
        for job in self.recordings.values():
            with noting_failure(self.notes.failures):
                if not job.optional or is_audio(job.source):
                    found[job] = self._sight(job.source)
        clocks: dict[str | None, set[str | None]] = defaultdict(set)
        places = set()
        for entry in entries:
            if not (entry.listing.filter or entry.listing.is_excerpt) or self._lies_with_its_audio(entry):
                for place, piece in enumerate(entry.listing.pieces):
                    clocks[own_id := self._id(piece.recording_id)] |= clock_keys(piece.clock) or {None}
                    places |= {(source.path, own_id) for source in entry.sources[place : place + 1]}
        waiting = {
            job: now
            for job, now in found.items()
            if (now.path, now.recording_id) not in places and not _has_clock(job, clocks[now.recording_id])
        }
        self.driver.check_clock(len(waiting))
        described = []
        for number, (job, now) in enumerate(waiting.items()):

            def show(_: Job, seconds: float, total: float | None, done: int = number) -> None:
                text = f"describing {done + 1:,} of {len(waiting):,} recordings"
                self.on_progress(text, done + (min(seconds / total, 1) if total else 0), len(waiting))

            for _, each in self.driver.each([job], self.notes, show, sources=[now]):
                self.notes.warnings += [f"{job.source}: {warning}" for warning in each.timeline.warnings]
                described += _named(
                    [Entry.of(each.timeline, str(job.source), [now])],
                    f"{job.name.parent.as_posix()}/".removeprefix("./"),
                )
        return described

    def _lies_with_its_audio(self, entry: Entry) -> bool:
        """Whether one folder that was given holds both. Then the user has asked for no more than it has."""
        paths = [
            os.path.realpath(path) for path in (entry.path, *(source.path for source in entry.sources[:1]))
        ]
        return any(all(path.startswith(folder) for path in paths) for folder in self._folders)

    def _id(self, recording_id: str | None) -> str | None:
        return self.store.aliases.get(recording_id or "", recording_id)


def _has_clock(job: Job, known: set[str | None]) -> bool:
    """Whether a timeline of this audio has the file's clock, or the file has none.

    Adds it to those `known`.
    """
    from earwitness.audio.metadata import read_metadata

    keys = clock_keys(read_metadata(job.source).fields["recorded_at"])
    has_it = bool(known & keys if keys else known)
    known |= keys or {None}
    return has_it


def _shown(entry: Entry) -> str:
    """Its path for a message. A timeline that only the ledger holds has no JSON file to name."""
    return entry.path.removesuffix(".json") if entry.slot == ANALYSIS else entry.path


def _named(entries: list[Entry], inside: str) -> list[Entry]:
    """A recording is shown by its path inside the folder that was given."""
    for entry in entries:
        entry.name = inside + base_name(entry.listing.pieces[0].name)
    return entries


def _name_apart(entries: list[Entry]) -> None:
    """Entries with one name get as much of their folders as tells them apart, or else a number."""
    named: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        named[entry.name].append(entry)
    for group in (group for group in named.values() if len(group) > 1):
        paths = [Path(entry.path or "_").absolute().parent / Path(entry.name).name for entry in group]
        seen: dict[str, int] = defaultdict(int)
        for entry, path in zip(group, distinct_names(paths), strict=True):
            name = path.as_posix() if entry.path else entry.name
            seen[name] += 1
            entry.name = name if seen[name] == 1 else f"{name} ({seen[name]})"
