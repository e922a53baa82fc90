"""The app's folder: its recordings as `find` sees them, their audio, and the verdicts given on them."""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from earwitness import export
from earwitness.captioning.story import SHORTEST_SECONDS
from earwitness.driver.driver import Driver
from earwitness.errors import EarwitnessError
from earwitness.io import writes
from earwitness.ontology.selection import as_known
from earwitness.saved import read_timeline
from earwitness.search.archive import Archive
from earwitness.settings import Settings
from earwitness.store.catalogue import Entry
from earwitness.store.guard import Guard
from earwitness.store.identity import stamp_of
from earwitness.store.inputs import Job, walk
from earwitness.store.listing import ANALYSIS, FILE
from earwitness.store.locate import Locator
from earwitness.store.overlap import View, with_reviews
from earwitness.store.store import Store
from earwitness.teaching.reviews import absent_from
from earwitness.timeline import Event, Timeline, by_onset

MODEL_NAME = "taught.sounds"


class Change(BaseModel):
    """One verdict, or its undoing: entries of the lists `events` and `rejected`, and what replaces them."""

    before: dict[str, list[Event]]
    after: dict[str, list[Event]]


class Library:
    """Hold `lock` while using the `archive`. Recordings are described into the folder itself, as JSON.

    Audio is played only from the folder, or from the `audio` folders.
    """

    def __init__(self, folder: Path, settings: Settings, audio: Sequence[Path] = ()) -> None:
        self.folder, self.settings = folder.resolve(), settings
        self.audio = [path.resolve() for path in audio]
        self.model = settings.sounds or self.folder / MODEL_NAME
        self.lock = threading.RLock()
        self._driver = Driver(Settings(timezone=settings.timezone))
        self.archive = Archive([], self._driver)
        self.views: dict[str, View] = {}
        self._files: dict[str, tuple[int, int]] | None = None
        self._latest: tuple[object, Timeline | None] = None, None  # the open timeline, and its file's stamp
        self._read_at = 0.0
        self._written: Timeline | None = None

    def refresh(self) -> Archive:
        """Reads the folder again if any of its files has changed."""
        asked_at = time.monotonic()
        with self.lock:  # another thread may have read it while this one waited
            if self._read_at <= asked_at and (files := self._scan()) != self._files:
                self.archive.__exit__()
                self.archive = archive = Archive([self.folder], self._driver, describes=False)
                # A link may lead out of the folder.
                archive.saved[:] = [e for e in archive.saved if e.path in files or self._is_inside(e.path)]
                self.views, self._files = {view.entry.name: view for view in archive.views}, files
                self._locator = Locator(archive.store, self.audio)
                self._read_at = time.monotonic()
            return self.archive

    def jobs(self, again: bool) -> tuple[list[Job], int]:
        """The recordings that have no timeline or, `again`, all. Also gives the number that are left out.

        Those are the ones described with flags that the app lacks, whose timelines it would spoil.
        """
        with self.lock:
            archive, files = self.refresh(), self._files or {}
            special = {each.path for e in archive.saved if again and self._has_flags(e) for each in e.sources}
            found = [job for path, job in archive.recordings.items() if path not in special]
            jobs = [job for job in (found if again else archive.undescribed) if str(job.source) in files]
            return [replace(job, size=files[str(job.source)][0]) for job in jobs], len(special)

    def match_old_timelines(self, jobs: list[Job]) -> None:
        """Reads each recording's identity, so that timelines of release 0.2 find audio that has moved.

        That release identified audio by its path and checksum.
        """
        known = self.archive.store
        if any(old == new for old, new in known.aliases.items()):
            with Store(self.folder) as store:
                for job in jobs:
                    with suppress(EarwitnessError):
                        known.sight(job.source)
                store.put_aliases(self.folder / MODEL_NAME, dict(known.aliases))
                store.commit()

    def entry(self, name: str) -> Entry:
        if name not in self.views:
            self.refresh()
        if not (view := self.views.get(name)):
            raise EarwitnessError(f"{name}: there is no such recording in this folder")
        return view.entry

    def timeline(self, name: str) -> Timeline:
        """The recording's timeline with all its verdicts. If it `is_edited`, its sentences are stale."""
        with self.lock:
            seen, timeline = self._latest
            now = name, stamp_of(self.entry(name).path)
            if not timeline or seen != now:
                timeline = self._read(name)
                self._latest = now, timeline
            return timeline

    def worded(self, name: str) -> Timeline:
        """The timeline with up-to-date captions and story.

        Those take seconds for ten hours, so the lock is not held meanwhile, and verdicts do not wait.
        """
        stale = self.timeline(name)
        timeline = self._reworded(stale) if stale.is_edited else stale
        with self.lock:
            if timeline is not stale and self._latest[1] is stale:
                self._latest = self._latest[0], timeline
                if stale is self._written:
                    self._write(self.entry(name), timeline)
        return timeline

    def moved_events(self, name: str) -> list[Event]:
        """The detected events as they were before a person moved their edges, for taking that back."""
        with self.lock:
            timeline, analysis = self.timeline(name), self._analysis(self.entry(name))
            if not (analysis and timeline.has_verdicts):
                return []
            listed = {(event.key, event.end) for event in (*timeline.events, *timeline.rejected)}
            return [event for event in analysis.events if (event.key, event.end) not in listed]

    def audio_of(self, entry: Entry) -> Path:
        """The recording's file, or the first of its parts."""
        with self.lock:
            files = self._locator.all_of(entry)
        paths = [entry.path, *(each.path for each in files)]
        if not files or not all(self._is_inside(path, *self.audio) for path in paths):
            raise EarwitnessError(f"{Path(entry.path).stem}: its sound is not in this folder (see --audio)")
        return Path(files[0].path)

    def apply(self, name: str, change: Change) -> None:
        """When this returns, the verdict is on the disk. Sending it twice does no harm."""
        with self.lock:
            timeline, lists = self.timeline(name), {}
            for kind in ("events", "rejected"):
                old, new = (as_known(side.get(kind, [])) for side in (change.before, change.after))
                now: list[Event] = getattr(timeline, kind)
                if not all(0 <= event.start <= event.end and event.label.strip() for event in new):
                    raise EarwitnessError("an event needs a label, and cannot end before it starts")
                gone = {_identity(event) for event in old}
                if not (gone <= (held := set(map(_identity, now))) or held.issuperset(map(_identity, new))):
                    raise EarwitnessError("this event was changed elsewhere; reload the page")
                gone.update(map(_identity, new))
                lists[kind] = by_onset([*(event for event in now if _identity(event) not in gone), *new])
            self._write(self.entry(name), timeline.model_copy(update=lists))

    def renew_reviews(self) -> int:
        """Replaces the unreviewed events of each review with those of the latest analysis. Verdicts stay.

        Gives the number that are left as they are, because a person edited them without verdicts.
        """
        kept = 0
        self.refresh()
        reviewed = (view.entry for view in self.views.values() if view.entry.listing.review)
        for name in [entry.name for entry in reviewed if not self._has_flags(entry)]:
            with self.lock:
                review, analysis = self.timeline(name), self._analysis(self.entry(name))
                if review.edited:
                    kept += 1
                elif analysis and analysis.recording_id == review.recording_id:
                    confirmed = [event for event in review.events if event.confirmed]
                    events = by_onset(confirmed + absent_from(confirmed + review.rejected, analysis.events))
                    verdicts = {"events": events, "rejected": review.rejected}
                    self._write(self.entry(name), self._reworded(analysis.model_copy(update=verdicts)))
        return kept

    def _read(self, name: str) -> Timeline:
        """`edited` is kept for changes that are no verdicts, which a new analysis must not undo."""
        archive, entry = self.refresh(), self.entry(name)
        reviews = [each for each in archive.saved if each.listing.review and each is not entry]
        view = with_reviews(entry, reviews, archive.store.aliases)
        is_plain = entry.slot == FILE and not view.layers
        timeline = read_timeline(Path(entry.path)) if is_plain else view.read(archive.store)
        is_changed = timeline.edited or timeline.is_edited
        by_hand = (is_plain and timeline.edited) or (is_changed and not timeline.has_verdicts)
        timeline = timeline.model_copy(update={"edited": by_hand})
        lacks_story = not timeline.episodes and timeline.analysed_seconds >= SHORTEST_SECONDS  # an old one
        is_current = is_plain and timeline.events_checksum and not (lacks_story or self.settings.timezone)
        return timeline if is_current else timeline.model_copy(update={"events_checksum": "to be worded"})

    def _reworded(self, timeline: Timeline) -> Timeline:
        kept = {"edited": timeline.edited, "candidates": timeline.candidates}
        return self._driver.pipeline.from_timeline(timeline).model_copy(update=kept)

    def _write(self, entry: Entry, timeline: Timeline) -> None:
        path = Path(entry.path)
        if entry.held:
            raise EarwitnessError(f"{path.name} is a log of live input, which cannot be reviewed")
        if entry.slot != FILE and path.exists() and read_timeline(path).recording_id != timeline.recording_id:
            raise EarwitnessError(f"{path.name} is a review of other audio; move it away to go on")
        if not (is_review := timeline.has_verdicts or timeline.edited):
            timeline = self._reworded(timeline)
        with writes.atomic_path(path) as partial, partial.open("wb") as file:
            file.write(export.render(timeline, "json").encode())
            file.flush()
            os.fsync(file.fileno())
        # The ledger never lists a review as ours, so that no run can replace it.
        if not is_review:
            Guard(root=self.folder).adopt(path)
        self._latest, self._written = ((entry.name, stamp_of(entry.path)), timeline), timeline

    def _has_flags(self, entry: Entry) -> bool:
        """Whether it was described with flags that the app lacks, so that a new run would spoil it."""
        made, settings = entry.listing, self.settings
        is_partial = made.filter or made.is_excerpt or made.channels != list(settings.channel_numbers)
        has_own_clock = made.timezone not in (None, settings.timezone) or made.clock_source == "--recorded-at"
        loses_words = made.has_words and not settings.transcribe
        return bool(is_partial or has_own_clock or loses_words or made.pieces[1:])

    def _analysis(self, entry: Entry) -> Timeline | None:
        row = self.archive.store.get("events", entry.path, ANALYSIS)
        return Timeline.model_validate_json(row[1]) if row else None

    def _scan(self) -> dict[str, tuple[int, int]]:
        """The size and date of each visible file that really lies in the folder."""
        files = {}
        for parent, _ in walk(self.folder, []):
            with suppress(OSError), os.scandir(parent) as found:
                for file in found if self._is_inside(parent) else ():
                    with suppress(OSError):
                        if file.name[0] != "." and (not file.is_symlink() or self._is_inside(file.path)):
                            files[file.path] = (status := file.stat()).st_size, status.st_mtime_ns
        return files

    def _is_inside(self, path: str, *others: Path) -> bool:
        return any(map(Path(path).resolve().is_relative_to, (self.folder, *others)))


def _identity(event: Event) -> tuple[object, ...]:
    return event.label, event.start, event.end, event.confirmed
