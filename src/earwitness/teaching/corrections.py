"""Reads reviewed timelines and corrected tables, and finds the recording that each is about."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from earwitness.audio.decode import open_recording
from earwitness.detection.channels import detect_channels, measure_events
from earwitness.detection.segment import segment
from earwitness.errors import EarwitnessError
from earwitness.formats import FORMATS
from earwitness.formats.event_tables import read_event_table
from earwitness.io.text import clock, counted
from earwitness.ontology.selection import as_known
from earwitness.store.catalogue import Catalogue, Entry
from earwitness.store.identity import digest
from earwitness.store.inputs import is_media, is_timeline, walk
from earwitness.store.locate import Locator
from earwitness.store.overlap import shifted
from earwitness.store.store import Store
from earwitness.teaching.detector import TaughtDetector
from earwitness.teaching.learning import built_in_detector
from earwitness.teaching.matching import Template
from earwitness.teaching.reviews import Reviewed, absent_from
from earwitness.timeline import UNIDENTIFIED, Event, Timeline, within


@dataclass
class Corrections:
    """What the paths given to `teach` hold: `folders` of examples, and `reviewed` recordings, oldest first.

    The `model` was taught the `earlier` templates, from files with these `origins`. Such a file is read even
    if it has no verdict left, since that takes its verdicts back.
    """

    model: Path
    earlier: Sequence[Template]
    origins: Collection[str]
    encoding: str | None = None
    folders: list[Path] = field(default_factory=list)
    reviewed: list[Reviewed] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def read(self, paths: Sequence[Path], audio: Sequence[Path], is_usable: Callable | None) -> None:
        """Tables in a folder are not read: those that `describe` wrote there would count as reviewed."""
        media = [path for path in paths if is_media(path) and not path.is_dir()]
        with Store(is_cache=True) as store:
            self._store, self._locator = store, Locator(store, [*media, *audio], nearby=True)
            for path in (path for path in paths if path not in media):
                catalogue, entries = Catalogue(store), list[Entry]()
                store.enter(path if path.is_dir() else path.parent)
                if path.is_dir():
                    found = (entry for each in walk(path, []) for entry in catalogue.in_folder(*each))
                    entries = [e for e in found if e.listing.review or self._origin(e.path) in self.origins]
                    self.folders += [] if entries or is_usable else [path]
                    entries = list(filter(is_usable, entries))
                elif is_timeline(path):
                    entries = catalogue.in_file(path)
                    if catalogue.failures:
                        raise EarwitnessError(catalogue.failures[0])
                else:
                    self._add_table(path)
                # The copy that was saved last comes last, and so overrules the others.
                for entry in sorted(entries, key=lambda entry: (entry.listing.review, entry.modified_ns)):
                    self._add_timeline(entry)

    def _origin(self, path: str | Path) -> str:
        """A hash of the file's path from the model, so that the model names no folder of the user's."""
        with suppress(ValueError):  # on another drive
            path = os.path.relpath(os.path.realpath(path), self.model.resolve().parent)
        return digest(str(path))

    def _add(self, source: str | Path, reviewed: Reviewed) -> None:
        self.reviewed.append(reviewed)
        unnamed = (event for event in reviewed.rejected if event.label == UNIDENTIFIED)
        if count := len(absent_from(reviewed.events, unnamed, any_label=True)):
            self.warnings.append(
                f"{source}: {counted(count, 'rejected unidentified sound')} cannot be learnt, as any"
                " sound that is loud and has no name is reported so; give it a name, and that is learnt"
            )

    def _add_timeline(self, entry: Entry) -> None:
        timeline, pieces, origin = entry.read(self._store), entry.listing.pieces, self._origin(entry.path)
        may_withdraw = origin in self.origins or "" in self.origins  # release 0.2 noted no origins
        if not (timeline.has_verdicts or origin in self.origins):
            self.warnings.append(f"{entry.path}: left out, as no event is confirmed, rejected or relabelled")
        channel = timeline.channels[0] if len(timeline.channels) == 1 else None
        was_taught = " + " in timeline.models.get("detector", "")
        spans = [(piece.offset, piece.end) for piece in pieces]
        by_piece = (within(as_known(events), spans) for events in (timeline.events, timeline.rejected))
        for place, (piece, events, rejected) in enumerate(zip(pieces, *by_piece, strict=True)):
            if may_withdraw or rejected or any(event.confirmed for event in events):
                audio = Path(self._locator.audio_of(entry, place).path)
                events, rejected = shifted(events, -piece.offset), shifted(rejected, -piece.offset)
                self._add(entry.path, Reviewed(audio, origin, events, rejected, channel, was_taught))

    def _add_table(self, path: Path) -> None:
        """A table with no column of verdicts confirms all its rows, and rejects what it lacks.

        If `describe` wrote it, the ledger knows which events it had. Otherwise the detector, as it was taught
        so far, listens from the first row to the last.
        """
        written, locator = self._as_written(path), self._locator
        table = read_event_table(path, encoding=self.encoding, by_part=not written)
        self.warnings += [f"{path}: {note}" for note in table.notes]
        marks = {} if table.has_verdicts else {"confirmed": True}
        for name, rows in table.events.items():
            events = [row.model_copy(update=marks) for row in as_known(rows)]
            rejected = as_known(table.rejected[name])
            if not (listed := events + rejected):
                continue
            if written and written.held:
                rejected += absent_from(events, written.held.events if marks else [])
                corrected = written.held.model_copy(update={"events": events, "rejected": rejected})
                self._add_timeline(replace(written, held=corrected))
                continue
            start, end = min(row.start for row in listed), max(row.end for row in listed)
            last_onset = max(row.start for row in listed)
            audio = locator.named(name, path, last_onset) if name else locator.of_table(path)
            missing = absent_from(events, self._detected(audio) if marks else [])
            [inside] = within(missing, [(start, end)])
            self._add(path, Reviewed(audio, self._origin(path), events, rejected + inside))
            if outside := len(missing) - len(inside):
                self.warnings.append(
                    f"{path}: its rows run from {clock(start)} to {clock(end)}, so nothing is learnt about"
                    f" {counted(outside, 'event')} outside that"
                )

    def _as_written(self, table: Path) -> Entry | None:
        """The timeline from which `describe` wrote this table, if the ledger still has it."""
        made = self._store.written(table)
        for stem in (str(table).removesuffix(ending) for ending in FORMATS.values()):
            row, record = self._store.get("stages", stem, "describe"), self._store.record(stem)
            if made and row and record and record.is_audio and made.timeline == digest(row[1]):
                return Entry.of(Timeline.model_validate_json(row[1]), str(table), record.sources)
        return None

    def _detected(self, audio: Path) -> Iterator[Event]:
        detector = TaughtDetector(built_in_detector(), self.earlier, "")
        with open_recording(audio) as recording:
            frames = detect_channels(detector, recording.audio_blocks(per_channel=None))
            for state in measure_events(segment(frames, detector.classes), detector.classes):
                yield from state.closed
