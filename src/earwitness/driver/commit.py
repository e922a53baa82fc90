"""Takes what a worker made into the output folder and its ledger. Only the run's own process does this."""

import json
import os
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from earwitness.driver.outputs import Destination, Outputs
from earwitness.driver.overviews import FAILURE
from earwitness.driver.work import JobResult, Plan, discard
from earwitness.errors import EarwitnessError, Notes
from earwitness.store.guard import Guard
from earwitness.store.listing import ANALYSIS, forget_timeline, put_timeline
from earwitness.store.store import Store


@dataclass(frozen=True)
class Committer:
    """`lock` is held while a recording's outputs take their names."""

    plan: Plan
    store: Store
    guard: Guard
    lock: AbstractContextManager[object]

    def commit(self, result: JobResult) -> JobResult:
        """Gives the result as it turned out, less its timelines, which the ledger now has."""
        try:
            if result.status == "failed":
                self._note_failure(result)
            elif result.is_done:
                self._retire_later_parts(result)
                self._save(result)
        except EarwitnessError as error:
            self.store.roll_back()
            result.notes.failures.append(str(error))
            result = replace(result, status="failed")
        finally:
            discard(result.staged)
        return replace(result, record=None, described=None, timeline=None)

    def drop_orphan(self, name: Path) -> None:
        """Once a recording's outputs are deleted, its sounds and words must not stay in the ledger."""
        if not Outputs(self.plan.destination, self.store, name).existing:
            self._retire(name, self.plan.destination, Notes())

    def _save(self, result: JobResult) -> None:
        if not (result.record and result.described and result.timeline):
            return
        store, name = self.store, result.job.name
        outputs = Outputs(self.plan.destination, store, name)
        store.put_aliases(outputs.stem, result.aliases)
        # Once its record is replaced, only a review can still need a recording's id from release 0.2.
        replaced = {source.recording_id for source in outputs.record.sources} if outputs.record else set()
        store.forget_aliases(outputs.stem, (replaced & result.aliases.keys()) - self.plan.reviews.legacy_ids)
        self._forget(outputs)
        stages = result.described.stages | {"describe": ("", result.timeline.model_dump_json())}
        for stage, (key, value) in stages.items():
            store.put("stages", outputs.stem, value, stage, key)
        put_timeline(store, outputs.path("json"), result.described.timeline, ANALYSIS, is_copy=lambda: True)
        with self.lock:
            outputs.commit(result.record, result.staged, self.guard, result.notes, self._is_reviewed(outputs))

    def _retire_later_parts(self, result: JobResult) -> None:
        """What a run without --join made of them is out of date, unless their names are other recordings'."""
        destination = replace(self.plan.destination, formats=(), scores_dir=None)
        record = result.job.later_parts and (
            result.record or self.store.record(destination.folder / result.job.name)
        )
        for part, source in zip(result.job.later_parts, record.sources[1:] if record else (), strict=False):
            earlier = self.store.record(destination.folder / part.name)
            if earlier and earlier.sources[0].is_same_recording(source):
                self._retire(part.name, destination, result.notes)

    def _note_failure(self, result: JobResult) -> None:
        """For the index. If the audio has changed, its earlier outputs are about other audio, and go."""
        job, destination = result.job, self.plan.destination
        stem, source = destination.folder / job.name, ""
        if result.record and (earlier := self.store.record(stem)):
            by_contents = earlier.sources[0]._replace(path="")
            if not by_contents.is_same_recording(result.record.sources[0]):
                self._retire(job.name, destination, result.notes)
        with suppress(ValueError):  # it lies on another drive
            source = os.path.relpath(job.source.resolve(), stem.parent.resolve())
        self.store.put("recordings", stem, json.dumps([source, result.cause]), FAILURE)
        self.store.commit()

    def _retire(self, name: Path, destination: Destination, notes: Notes) -> None:
        """Remove a name's unedited outputs, and all that the ledger has of it but a review."""
        outputs, removed = Outputs(destination, self.store, name), Notes()
        if outputs.record and outputs.record.key:
            outputs.remove(outputs.existing, self.guard, removed, self._is_reviewed(outputs))
            notes.warnings += removed.warnings + removed.failures
            self._forget(outputs)
            self.store.put_record(outputs.stem, outputs.record._replace(key=""))
            self.store.commit()

    def _forget(self, outputs: Outputs) -> None:
        for slot in self.store.slots("stages", outputs.stem):
            self.store.put("stages", outputs.stem, None, slot)
        self.store.put("recordings", outputs.stem, None, FAILURE)
        forget_timeline(self.store, outputs.path("json"), ANALYSIS)

    def _is_reviewed(self, outputs: Outputs) -> bool:
        return self.plan.reviews.at(outputs.path("json")) is not None
