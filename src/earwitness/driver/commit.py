"""Writes an output folder and its ledger: what the workers made, the run's tables, and the index.

Only the run's own process does this.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from earwitness import export
from earwitness.driver.outputs import INDEX_NAME, Destination, Outputs
from earwitness.driver.work import JobResult, Plan
from earwitness.errors import EarwitnessError, Notes
from earwitness.formats import PAGE_SOUND
from earwitness.io import writes
from earwitness.store.guard import Guard, KeptError
from earwitness.store.inputs import Job, name_and_length, walk
from earwitness.store.listing import ANALYSIS
from earwitness.store.migration import migrate
from earwitness.store.store import Record, Store
from earwitness.timeline import Timeline

FAILURE = "failure"  # the slot, beside a name's Record, for the path of a file that failed and the cause
_PAGE = {"html", PAGE_SOUND}  # a page and its sound are replaced together, or not at all


@dataclass(frozen=True)
class Committer:
    """`lock` is held while a recording's outputs take their names."""

    plan: Plan
    store: Store
    guard: Guard
    lock: AbstractContextManager[object]

    def commit(self, result: JobResult) -> JobResult:
        """Returns the result as it turned out, without the rows that the ledger now has."""
        try:
            if result.status == "failed":
                self._note_failure(result)
            elif result.is_done:
                self._retire_later_parts(result)
                if result.record:
                    self._save(result, result.record)
        except EarwitnessError as error:
            self.store.roll_back()
            result.notes.failures.append(str(error))
            result.status = "failed"
        finally:
            result.discard()
        return replace(result, record=None, stages={}, analysis=None)

    def drop_orphan(self, name: Path) -> None:
        """Once a recording's outputs are deleted, its sounds and words must not stay in the ledger."""
        if not Outputs(self.plan.destination, self.store, name).existing:
            self._retire(name, self.plan.destination, Notes())

    def write_table(self, path: Path, format: str, jobs: list[Job]) -> None:
        """The events of these jobs or, in the format "recordings", one row for each."""
        folder = self.plan.destination.folder

        def recordings() -> Iterator[tuple[Path, Timeline, Path | None]]:
            for job in sorted(jobs, key=lambda job: job.name):
                timeline, record = self._timeline(job.name), self.store.record(folder / job.name)
                if timeline and record:
                    audio = job.source if record.is_audio else None
                    if format == "raven" and self.plan.settings.end and audio and not timeline.parts:
                        # Raven's times run on through the whole of each file.
                        timeline = timeline.updated(duration=name_and_length(audio)[1] or timeline.duration)
                    yield job.name, timeline, audio

        with self.guard.replacing(path) as partial, partial.open("wb") as file:
            file.writelines(part.encode() for part in export.render_table(recordings(), format, path))

    def write_index(self, failed: dict[Path, str]) -> None:
        """Every page in the folder, from however many runs, and every recording that is still without one."""
        from earwitness.web.pages import render_index

        store, folder, paged = self.store, self.plan.destination.folder, list[Path]()
        for parent, names in walk(folder, []):
            migrate(store, parent, names)
            paged += [Path(parent, name[:-5]).relative_to(folder) for name in names if name.endswith(".html")]
        has_page = set(paged)
        for parent in store.folders():
            for (name, slot), (_, text) in store.rows("recordings", parent).items():
                if slot == FAILURE and (stem := Path(parent, name).relative_to(store.root)) not in has_page:
                    source, cause = json.loads(text)
                    if Path(parent).resolve().joinpath(source).resolve().exists():
                        failed.setdefault(stem, cause)
        timelines = ((name, self._timeline(name)) for name in sorted(paged))
        pages = ((Path(f"{name}.html"), timeline) for name, timeline in timelines if timeline)
        index = render_index(pages, folder.resolve().name, sorted(failed.items()))
        self.guard.write_text(folder / INDEX_NAME, index)

    def _timeline(self, name: Path) -> Timeline | None:
        """The timeline that the outputs under this name were made from, with any review."""
        row = self.store.get("stages", self.plan.destination.folder / name, "describe")
        return Timeline.model_validate_json(row[1]) if row else None

    def _save(self, result: JobResult, record: Record) -> None:
        store, outputs = self.store, Outputs(self.plan.destination, self.store, result.job.name)
        # Once its record is replaced, only a review can still need a recording's id from release 0.2.
        replaced = {source.recording_id for source in outputs.record.sources} if outputs.record else set()
        unneeded = (replaced & result.aliases.keys()) - self.plan.reviews.legacy_ids
        store.put_aliases(outputs.stem, result.aliases, unneeded)
        self._forget(outputs)
        for stage, (key, value) in result.stages.items():
            store.put("stages", outputs.stem, value, stage, key)
        store.put_timeline(outputs.json, ANALYSIS, result.analysis)
        with self.lock:
            self._replace(outputs, result, record)

    def _replace(self, outputs: Outputs, result: JobResult, record: Record) -> None:
        """Old outputs go, then the ledger is written, then the new outputs get their names.

        So wherever the process is killed, an output that the ledger lists is either current or absent.
        """
        refused: set[str] = set()
        for format, (_, new) in result.staged.items():
            old = self.store.written(*outputs.row(format))
            # This name belongs to the recording, so its outputs may be replaced wherever it has been since.
            origin = old.source if old and old.key else record.sources[0]
            try:
                self.guard.permit(outputs.path(format), old, origin, new.checksums[0])
            except KeptError as error:
                result.notes.failures.append(str(error))
                refused |= _PAGE if format in _PAGE else {format}
        permitted = {format: new for format, new in result.staged.items() if format not in refused}
        current = {format for format, made in outputs.written.items() if made.key == record.key}
        spared = {*result.staged, *refused, *(current - _PAGE if "html" in permitted else current)}
        spared |= self._reviewed(outputs)
        self._remove(outputs, outputs.existing.keys() - spared, result.notes)
        for format, (_, new) in permitted.items():
            writes.delete(outputs.path(format))
            self.store.put_written(*outputs.row(format), new)
        formats = sorted(permitted.keys() | (spared & outputs.existing.keys()))
        self.store.put_record(outputs.stem, record._replace(outputs=tuple(formats)))
        self.store.commit()
        for format, (partial, _) in permitted.items():
            with writes.writing(outputs.path(format)):
                partial.replace(outputs.path(format))

    def _remove(self, outputs: Outputs, formats: Iterable[str], notes: Notes) -> None:
        """Removes outputs of other audio, settings or models. What was edited stays, even with --force."""
        wanted, origin = outputs.destination.wanted, "it came from other audio, settings or models"
        for format in sorted(formats):
            path, made = outputs.path(format), outputs.written.get(format)
            if self.guard.is_input(path):
                continue
            if made and path.is_file() and writes.checksum(path) in made.checksums:
                writes.delete(path)
                if format not in (*wanted, PAGE_SOUND):
                    notes.warnings.append(f"{path}: removed, as {origin}")
            elif format not in wanted:
                why = "it has been edited" if made else "earwitness has no record of writing it"
                lines = notes.warnings if self.guard.force else notes.failures
                lines.append(f"{path}: kept, as {why}, but {origin}")

    def _retire_later_parts(self, result: JobResult) -> None:
        """Outputs that a run without --join made of a join's later files are out of date."""
        destination, job = replace(self.plan.destination, formats=(), scores_dir=None), result.job
        record = job.later_parts and (result.record or self.store.record(destination.folder / job.name))
        for part, source in zip(job.later_parts, record.sources[1:] if record else (), strict=False):
            earlier = self.store.record(destination.folder / part.name)
            if earlier and earlier.sources[0].is_same_recording(source):
                self._retire(part.name, destination, result.notes)

    def _note_failure(self, result: JobResult) -> None:
        """Notes the cause for the index. If the audio has changed, its earlier outputs are removed."""
        job, stem, source = result.job, self.plan.destination.folder / result.job.name, ""
        earlier = result.record and self.store.record(stem)
        if result.record and earlier and not result.record.sources[0].has_id(earlier.sources[0].recording_id):
            self._retire(job.name, self.plan.destination, result.notes)
        with suppress(ValueError):  # it lies on another drive
            source = os.path.relpath(job.source.resolve(), stem.parent.resolve())
        self.store.put("recordings", stem, json.dumps([source, result.cause]), FAILURE)
        self.store.commit()

    def _retire(self, name: Path, destination: Destination, notes: Notes) -> None:
        """Removes a name's unedited outputs, and all that the ledger has of it except a review."""
        outputs = Outputs(destination, self.store, name)
        if outputs.record and outputs.record.key:
            only_warnings = Notes(notes.warnings, notes.warnings)
            self._remove(outputs, outputs.existing.keys() - self._reviewed(outputs), only_warnings)
            self._forget(outputs)
            self.store.put_record(outputs.stem, outputs.record._replace(key=""))
            self.store.commit()

    def _forget(self, outputs: Outputs) -> None:
        for slot in self.store.slots("stages", outputs.stem):
            self.store.put("stages", outputs.stem, None, slot)
        self.store.put("recordings", outputs.stem, None, FAILURE)
        self.store.put_timeline(outputs.json, ANALYSIS, None)

    def _reviewed(self, outputs: Outputs) -> set[str]:
        """The formats that hold a review, and are therefore never removed."""
        return {"json"} if self.plan.reviews.at(outputs.json) else set()
