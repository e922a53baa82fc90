"""The timelines in the files and folders that a user names: saved, kept in a ledger, or made now."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path

from more_itertools import map_reduce

from earwitness.driver.driver import Described, Driver
from earwitness.errors import EarwitnessError, Notes, noting_failure
from earwitness.formats.json import is_live_log, read_log
from earwitness.io.clocks import clock_keys, comes_twice, settle, with_starts
from earwitness.io.named_times import recorder_in_name
from earwitness.io.text import counted
from earwitness.ontology.classes import SoundClass
from earwitness.store import inputs
from earwitness.store.catalogue import Catalogue, Entry, OnProgress, searchable
from earwitness.store.identity import Sighting
from earwitness.store.inputs import Job, is_media, visible
from earwitness.store.listing import ANALYSIS, base_name
from earwitness.store.overlap import View, count_once
from earwitness.store.store import Record, Store
from earwitness.timeline import Timeline

# A search leaves a ledger in a folder that has none only if there are this many timelines to parse.
FEWEST_WORTH_A_LEDGER = 200
LOG_ENDINGS = (".jsonl", ".ndjson", ".log")


class Archive(AbstractContextManager["Archive"]):
    """Use it in a `with` block. Recordings that have no current timeline are described when `views` is read.

    If `describes` is false, they are only listed, as `undescribed`. `recordings` are all that were found, and
    `seen` the audio files that are identified, both by their real paths.
    """

    def __init__(self, sources: Sequence[Path | Described], driver: Driver, describes: bool = True) -> None:
        self._sources, self.driver, self._describes = sources, driver, describes
        self.on_progress: OnProgress = lambda *_: None
        self.notes, self.store = Notes(), Store(is_cache=True)
        self.recordings: dict[str, Job] = {}
        self.undescribed: list[Job] = []
        self.seen = self.store.seen
        self._last_seen: dict[str, Sighting] = {}
        self._named_files: set[Entry] = set()  # their folders were not walked for recordings

    def __exit__(self, *error: object) -> None:
        self.store.__exit__(*error)
        self.notes.failures[:] = dict.fromkeys(self.notes.failures)

    def own_classes(self) -> Sequence[SoundClass]:
        """The classes of the user's own detector or taught sounds, if any are to describe recordings."""
        is_own = self.driver.settings.changed().keys() & {"sounds", "detector"}
        return self.driver.pipeline.classes if is_own else ()

    @property
    def saved_labels(self) -> set[str]:
        """The labels of the timelines that exist already. Nothing is described for this."""
        return {label for entry in self.saved for label in entry.listing.totals}

    @cached_property
    def labels(self) -> set[str]:
        return {label for view in self.views for label in view.labels}

    @cached_property
    def views(self) -> list[View]:
        """Each recording once, sorted by name."""
        entries, stale = self._without_stale(self.saved)
        if not self._describes:
            held = {(source.path, source.recording_id) for entry in entries for source in entry.sources}
            current = {path for path, now in self.seen.items() if (path, now.recording_id) in held}
            self.undescribed = [job for path, job in self.recordings.items() if path not in current]
        elif self.recordings:
            entries += self._describe(self._without_timelines(entries))
        ids = {each for entry in entries for each in self._ids(entry)} if stale else set()
        for entry, now in stale.items():
            line = f"{_shown(entry)}: stale, and left out: {now.path} has changed since it was described"
            if now.recording_id in ids:
                self.notes.warnings.append(line)
            else:
                self.notes.failures.append(f"{line}; describe it again")
        views, gave_way = count_once(entries, self.store.aliases)
        if zone := self.driver.settings.timezone:
            _settle_clocks([view.entry for view in views], zone)
        if repeats := [(loser, winner) for loser, winner in gave_way.items() if loser.path != winner.path]:
            line = f"{counted(len(repeats), 'timeline')} repeating a recording, which counts once"
            self.notes.warnings.append(f"{line}; {' gives way to '.join(map(_shown, repeats[0]))}")
        _name_apart([view.entry for view in views])
        return sorted(views, key=lambda view: view.entry.name)

    def read(self, views: Sequence[View]) -> Iterator[tuple[View, Timeline]]:
        """Their events, with one timeline in memory at a time."""
        for number, view in enumerate(views):
            if not number % 200:
                self.on_progress(f"{number:,} of {len(views):,} timelines", number, len(views))
            with noting_failure(self.notes.failures):
                timeline = view.read(self.store)
                if zone := self.driver.settings.timezone:
                    clocks = [piece.clock for piece in view.entry.listing.pieces]
                    timeline = with_starts(timeline, clocks).updated(timezone=zone)
                yield view, timeline

    @cached_property
    def saved(self) -> list[Entry]:
        """The timelines that exist already. Reading this also fills `recordings`."""
        catalogue, entered = Catalogue(self.store, self.notes.failures, self.on_progress), set[str]()
        entries: list[Entry] = []
        for source in self._sources:
            if isinstance(source, Described):
                with noting_failure(self.notes.failures):
                    timeline = searchable(source.timeline, source.timeline.source)
                    entries.append(Entry.of(timeline, "", source.audio))
            elif os.path.isdir(source):  # noqa: PTH112 (never raises)
                entries += self._in_folder(source, catalogue, entered)
            elif source.suffix.lower() in LOG_ENDINGS[:2] or (not is_media(source) and is_live_log(source)):
                entries += _named(self._in_log(source))
            elif inputs.is_timeline(source):
                self.store.enter(source.parent)
                entries += (named := _named(catalogue.in_file(source)))
                self._named_files.update(named)
            else:
                self.recordings.setdefault(os.path.realpath(source), Job(source, Path(source.name)))
        return entries

    def _in_folder(self, folder: Path, catalogue: Catalogue, entered: set[str]) -> list[Entry]:
        tree = list(inputs.walk(folder, self.notes.failures, entered))
        saved = sum(name.endswith(".json") for _, names in tree for name in names)
        with noting_failure(self.notes.failures):
            self.store.enter(folder, is_large=saved >= FEWEST_WORTH_A_LEDGER)
        entries, jobs = list[Entry](), list[Job]()
        for parent, names in tree:
            inside = Path(parent).relative_to(folder)
            logs = visible(parent, sorted(name for name in names if name.lower().endswith(LOG_ENDINGS)))
            entries += _named([run for log in logs if is_live_log(log) for run in self._in_log(log)], inside)
            with noting_failure(self.notes.failures):
                entries += _named(catalogue.in_folder(parent, names), inside)
                jobs += self._note_recordings(parent, inside, names)
        if tree and not entries and not self.notes.failures and all(job.is_skipped for job in jobs):
            self.notes.failures.append(f"{folder}: no timelines or recordings in this folder")
        return entries

    def _note_recordings(self, parent: str, inside: Path, names: set[str]) -> Iterator[Job]:
        """Adds one folder's audio files to `recordings`, and yields them."""
        media = {name for name in names if name[0] != "." and (is_media(name) or inputs.may_be_media(name))}
        if not media:
            return
        media -= {name for name, _ in self.store.rows("files", parent)}  # the files that --cut wrote
        with os.scandir(parent) as files:  # knowing which are no links saves resolving each file's path
            plain = {file.name for file in files if file.is_file(follow_symlinks=False)}
        here, real = Path(parent), os.path.realpath(parent)
        for name in sorted(name for name in media if name in plain or visible(parent, [name])):
            location = f"{real}{os.sep}{name}" if name in plain else os.path.realpath(here / name)
            yield self.recordings.setdefault(location, Job(here / name, inside / name, 0, not is_media(name)))

    def _in_log(self, path: Path) -> list[Entry]:
        """Each run of live input that wrote to this file."""
        with noting_failure(self.notes.failures):
            return [Entry.of(searchable(run, str(path))) for run in read_log(path, self.notes.warnings)]
        return []

    def _without_stale(self, entries: list[Entry]) -> tuple[list[Entry], dict[Entry, Sighting]]:
        """A timeline is stale where its file now holds other audio, unless its own audio is found elsewhere.

        Returns the entries without their stale pieces, and for each that had any, the file that has changed.
        """
        replaced: dict[str | None, Sighting] = {}
        self._last_seen = {source.path: source for entry in entries for source in entry.sources}
        for entry in entries:
            for piece, now in zip(entry.listing.pieces, self._current_sources(entry), strict=False):
                own_id = self.store.aliases[piece.recording_id]
                if now and own_id and now.recording_id not in (piece.recording_id, own_id):
                    replaced[own_id] = now
        self.store.commit()
        if not replaced:
            return list(entries), {}
        for job in self.recordings.values():
            with suppress(EarwitnessError):
                self.store.sight(job.source)
        for now in self.seen.values():
            replaced.pop(now.recording_id, None)
        kept, stale = [], {}
        for entry in entries:
            changes = list(map(replaced.get, self._ids(entry)))
            if change := next(filter(None, changes), None):
                stale[entry] = change
            if change and not all(changes):  # the other parts of a join still hold
                entry.listing, entry.is_partial = entry.listing.keeping(not now for now in changes), True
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
        if [each.recording_id for each in sources] == (ids := self._ids(entry)):
            stem, entry.sources = entry.path[:-5], sources
            own_ids = {piece.recording_id or "" for piece in entry.listing.pieces}
            self.store.put_aliases(stem, {old: self.store.aliases[old] for old in own_ids.difference(ids)})
            # Without its digest of reviews the record is not up to date, so `describe` still reads new tags.
            record = self.store.record(stem) or Record([])
            self.store.put_record(stem, record._replace(sources=sources, reviews=""))

    def _sight_if_there(self, path: str) -> Sighting | None:
        """None if the file is missing, which is no fault, since an archive's audio is often offline."""
        if path not in self.seen and (earlier := self._last_seen.get(path)) and earlier.is_untouched:
            self.seen[path] = earlier
        with suppress(EarwitnessError):
            return self.seen.get(path) or (self.store.sight(path) if os.path.isfile(path) else None)  # noqa: PTH113
        return None

    def _without_timelines(self, entries: list[Entry]) -> Iterator[tuple[Job, Sighting]]:
        """The recordings that have no whole timeline. Of two copies, only the first is given."""
        found: dict[Job, Sighting] = {}  # first, since reading a file may teach the store an alias
        for job in (job for job in self.recordings.values() if not job.is_skipped):
            with noting_failure(self.notes.failures):
                found[job] = self.store.sight(job.source)
        folders = {s.resolve() for s in self._sources if isinstance(s, Path) and os.path.isdir(s)}  # noqa: PTH112
        clocks, places = defaultdict[str, set[str | None]](set), set[tuple[str, str]]()
        for entry in entries:
            if not (entry.listing.filter or entry.listing.is_excerpt) or _lies_with_its_audio(entry, folders):
                for own_id, piece in zip(ids := self._ids(entry), entry.listing.pieces, strict=True):
                    clocks[own_id] |= clock_keys(piece.clock) or {None}
                places.update(zip((source.path for source in entry.sources), ids, strict=False))
        for job, now in found.items():
            if (now.path, now.recording_id) not in places and not _has_clock(job, clocks[now.recording_id]):
                yield job, now

    def _describe(self, recordings: Iterator[tuple[Job, Sighting]]) -> Iterator[Entry]:
        def show(done: int, seconds: float, total: float | None) -> None:
            text = f"describing {done + 1:,} of {len(waiting):,} recordings"
            self.on_progress(text, done + (min(seconds / total, 1) if total else 0), len(waiting))

        self.driver.check_clock(len(waiting := list(recordings)))
        for number, (job, now) in enumerate(waiting):
            if each := self.driver.attempt(job, self.notes, sources=[now], on_progress=partial(show, number)):
                self.notes.warnings += [f"{job.source}: {warning}" for warning in each.timeline.warnings]
                yield from _named([Entry.of(each.timeline, str(job.source), [now])], job.name.parent)

    def _ids(self, entry: Entry) -> list[str]:
        """Today's id of each of its pieces."""
        return [self.store.aliases[piece.recording_id] for piece in entry.listing.pieces]


def _lies_with_its_audio(entry: Entry, folders: set[Path]) -> bool:
    """If one folder that was given holds both, the user has asked for no more than this timeline has."""
    paths = [Path(os.path.realpath(path)) for path in (entry.path, *(s.path for s in entry.sources[:1]))]
    return bool(folders.intersection(*(path.parents for path in paths)))


def _has_clock(job: Job, known: set[str | None]) -> bool:
    """Whether the file has one of the `known` clocks of its audio, or has none. Its own is added to them."""
    from earwitness.audio.metadata import read_metadata

    keys = clock_keys(read_metadata(job.source).fields["recorded_at"])
    has_it = bool(known & keys if keys else known)
    known |= keys or {None}
    return has_it


def _shown(entry: Entry) -> str:
    """Its path for a message. A timeline that only the ledger holds has no JSON file to name."""
    return (entry.path.removesuffix(".json") if entry.slot == ANALYSIS else entry.path) or entry.name


def _named(entries: list[Entry], inside: Path = Path()) -> list[Entry]:
    """A recording is shown by its path inside the folder that was given."""
    prefix = f"{inside.as_posix()}/".removeprefix("./")
    for entry in entries:
        entry.name = prefix + base_name(entry.listing.pieces[0].name)
    return entries


def _name_apart(entries: list[Entry]) -> None:
    """Entries with one name get as much of their folders as distinguishes them, or else a number."""
    named = map_reduce(entries, lambda entry: entry.name)
    for group in (group for group in named.values() if len(group) > 1):
        paths = [Path(entry.path or "_").absolute().parent / Path(entry.name).name for entry in group]
        seen = Counter[str]()
        for entry, path in zip(group, inputs.distinct_names(paths), strict=True):
            seen[name := path.as_posix() if entry.path else entry.name] += 1
            entry.name = name if seen[name] == 1 else f"{name} ({seen[name]})"


def _settle_clocks(entries: Sequence[Entry], zone: str) -> None:
    """Gives an offset to each piece whose clock comes twice, if its recorder's other files show which."""
    clocked = ((e, place, p.clock) for e in entries for place, p in enumerate(e.listing.pieces) if p.clock)
    pieces = [(entry, place, datetime.fromisoformat(clock)) for entry, place, clock in clocked]
    days = {at.toordinal() + step for *_, at in pieces if comes_twice(at, zone) for step in (-1, 0, 1)}
    recorders = defaultdict(list)
    for entry, place, clock in (each for each in pieces if each[2].toordinal() in days):
        named = Path(entry.path).parent / entry.listing.pieces[place].name
        recorders[recorder_in_name(named)].append((entry.listing.pieces, place, clock))
    for own in recorders.values():
        files = [(clock, listed[place].end - listed[place].offset) for listed, place, clock in own]
        for index, start in settle(files, zone).items():
            listed, place, _ = own[index]
            listed[place] = listed[place]._replace(clock=start.isoformat())
