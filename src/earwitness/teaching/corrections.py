"""Reviewed timelines and corrected tables, each with its recording, as `teach` learns from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from earwitness.audio.decode import load, open_recording
from earwitness.detection.frames import Detector
from earwitness.detection.segment import segment
from earwitness.errors import EarwitnessError
from earwitness.formats.event_tables import read_events
from earwitness.io.text import counted
from earwitness.ontology.selection import as_known
from earwitness.store.catalogue import Catalogue, Entry
from earwitness.store.identity import LEGACY_PREFIX, Sighting, legacy_id
from earwitness.store.inputs import is_media, is_timeline, walk
from earwitness.store.locate import Locator
from earwitness.store.overlap import shifted
from earwitness.store.store import Store
from earwitness.teaching.detector import TaughtDetector
from earwitness.teaching.learning import built_in_detector
from earwitness.teaching.matching import Template
from earwitness.teaching.reviews import Review, Verdict, absent_from, current, excerpt, verdicts
from earwitness.timeline import Event, within


@dataclass(frozen=True)
class Reviewed:
    """One audio file, and its events in its own time. A table's `rejected` are not yet known."""

    audio: Sighting
    events: list[Event]
    rejected: list[Event] | None
    channel: int | None = None


def read_corrections(
    paths: Sequence[Path], audio: Sequence[Path], warnings: list[str]
) -> tuple[list[Path], list[Reviewed]]:
    """The folders of examples among the paths, and all that was reviewed in the rest, oldest first.

    Tables in a folder are not read: those that `describe` wrote there would count as reviewed.
    """
    folders, reviewed = list[Path](), list[Reviewed]()
    with Store(is_cache=True) as store:
        locator = Locator(
            store, [*(path for path in paths if is_media(path) and not path.is_dir()), *audio], nearby=True
        )
        for path in paths:
            catalogue = Catalogue(store)
            store.enter(path if path.is_dir() else path.parent)
            if path.is_dir():
                entries = [
                    entry
                    for each in walk(path, [])
                    for entry in catalogue.in_folder(*each)
                    if entry.listing.review
                ]
                folders += [] if entries else [path]
            elif is_timeline(path):
                entries = catalogue.in_file(path)
                if catalogue.failures:
                    raise EarwitnessError(catalogue.failures[0])
            else:
                entries = []
                reviewed += [] if is_media(path) else _from_table(path, store, locator, warnings)
            # The last saved copy has the last word.
            for entry in sorted(entries, key=lambda entry: (entry.listing.review, entry.modified_ns)):
                reviewed += _from_timeline(entry, store, locator, warnings)
    return folders, reviewed


def _from_table(table: Path, store: Store, locator: Locator, warnings: list[str]) -> Iterator[Reviewed]:
    notes: list[str] = []
    listed = read_events(table, notes) or {"": []}
    warnings += [f"{table}: {note}" for note in notes]
    for name, events in listed.items():
        audio = (
            locator.named(name, table, max((event.start for event in events), default=0))
            if name
            else locator.of_table(table)
        )
        confirmed = [event.model_copy(update={"confirmed": True}) for event in as_known(events)]
        yield Reviewed(store.sight(audio), confirmed, None)


def _from_timeline(entry: Entry, store: Store, locator: Locator, warnings: list[str]) -> Iterator[Reviewed]:
    timeline, pieces = entry.read(store), entry.listing.pieces
    if not (timeline.rejected or any(event.confirmed for event in timeline.events)):
        warnings.append(f"{entry.path}: left out, as no event in it is confirmed or rejected")
        return
    spans = [(piece.offset, piece.end) for piece in pieces]
    channel = timeline.channels[0] if len(timeline.channels) == 1 else None
    by_piece = (within(as_known(events), spans) for events in (timeline.events, timeline.rejected))
    for place, (piece, events, rejected) in enumerate(zip(pieces, *by_piece, strict=True)):
        if rejected or any(event.confirmed for event in events):
            audio = locator.audio_of(entry, place)
            yield Reviewed(audio, shifted(events, -piece.offset), shifted(rejected, -piece.offset), channel)


def cut_reviews(reviewed: Sequence[Reviewed], earlier: Sequence[Template]) -> list[Review]:
    """A table rejects whatever the detector, as `earlier` taught it, hears that the table does not list."""
    given: list[Verdict] = []
    paths: dict[str, Path] = {}
    for each in reviewed:
        # Models that users have stored know a recording by its size and checksum.
        key = (legacy_id(each.audio.path) or "").removeprefix(LEGACY_PREFIX)
        paths[key] = Path(each.audio.path)
        rejected = each.rejected
        if rejected is None:
            rejected = absent_from(each.events, _detected(paths[key], earlier))
        given += verdicts(key, each.events, rejected, each.channel)
    reviews, beyond = [], []
    for verdict in current(given):
        if review := excerpt(verdict, partial(_read, paths[verdict.recording], verdict.channel)):
            reviews.append(review)
        else:
            beyond.append(paths[verdict.recording])
    if beyond:
        raise EarwitnessError(
            f"{beyond[0]}: it ends before {counted(beyond.count(beyond[0]), 'event')} of those reviewed; "
            "is it the right recording?"
        )
    return reviews


def _detected(audio: Path, templates: Sequence[Template]) -> list[Event]:
    detector: Detector = built_in_detector()
    detector = TaughtDetector(detector, templates, "") if templates else detector
    with open_recording(audio) as recording:
        states = segment(detector.detect(recording.blocks()), detector.classes)
        return [event for state in states for event in state.closed]


def _read(audio: Path, channel: int | None, start: float, end: float) -> np.ndarray:
    return load(audio, channel=channel, start=start, end=end)
