"""A whole run into an output folder: each recording's outputs, then the table and the index of them all.

Only the run writes to the ledger, and gives outputs their names.
"""

import json
import os
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from earwitness import export
from earwitness.driver.driver import Described, Driver
from earwitness.driver.keys import model_paths
from earwitness.driver.live import standard_input
from earwitness.driver.outputs import INDEX_NAME, SCORES, SCORES_COPY, Destination, Outputs
from earwitness.driver.overviews import FAILURE, write_index, write_table
from earwitness.driver.pool import fraction_done, run_in_processes
from earwitness.driver.work import (
    JobResult,
    Plan,
    Reviews,
    describe_file,
    discard,
    is_up_to_date,
    name_is_taken,
    stage_outputs,
)
from earwitness.errors import EarwitnessError, Notes, UsageError, noting_failure
from earwitness.io import writes
from earwitness.settings import Settings
from earwitness.store.catalogue import Catalogue, Entry
from earwitness.store.guard import Guard
from earwitness.store.identity import Sighting, digest
from earwitness.store.inputs import Job, is_audio, is_media
from earwitness.store.listing import ANALYSIS, forget_timeline, put_timeline
from earwitness.store.store import Record, Store

STDIN_NAME = "stdin"


@dataclass
class Run:
    """`results` grows as files finish, so it also tells how far an interrupted run came.

    `notes` are about no one job. `on_progress` gets a text, and the bytes done and in all. An exception
    that it raises stops the run, with every finished recording kept. `committing` is held while a
    recording's outputs take their names.
    """

    settings: Settings
    destination: Destination
    table: Path | None = None
    workers: int | None = None
    join: bool = False
    recordings_table: Path | None = None
    on_progress: Callable[[str, float, float], object] = lambda *_: None
    on_wait: Callable[[], object] = lambda: None
    committing: AbstractContextManager[object] = field(default_factory=nullcontext)
    jobs: list[Job] = field(default_factory=list)
    results: list[JobResult] = field(default_factory=list)
    notes: Notes = field(default_factory=Notes)

    def __post_init__(self) -> None:
        self._tables = [table for table in (self.table, self.recordings_table) if table]
        self._driver = Driver(self.settings, self.workers)
        self._store, self._guard = Store(self.destination.folder), Guard()

    def describe_files(self, paths: Sequence[Path], ray: str | None = None) -> None:
        jobs = self._driver.jobs(paths, self.join, self.notes)
        self.describe_jobs(jobs, ray, always_index=any(map(os.path.isdir, paths)))

    def describe_jobs(self, jobs: list[Job], ray: str | None = None, always_index: bool = False) -> None:
        with self._writing(jobs, always_index=always_index) as plan:
            left = []
            for job in jobs:
                if is_up_to_date(job, plan, self._store):
                    self._commit(JobResult(job, "up to date"), plan)
                else:
                    left.append(job)
            # The largest first, so that no worker is alone with a long one at the end.
            self._work(sorted(left, key=lambda job: -job.size), plan, ray)

    def describe_events(self, table: Path, recordings: Sequence[Path]) -> None:
        """An output is of the recording where one is given, and otherwise of the table."""
        described = dict(self._driver.from_table(table, recordings, self.notes))
        remarks = (warning for each in described.values() for warning in each.timeline.warnings)
        self.notes.warnings += [f"{table}: {remark}" for remark in dict.fromkeys(remarks)]
        whole_table = [] if recordings else [self._store.sight(table)]
        with self._writing(list(described), inputs=[table, *recordings]) as plan:
            for job, each in described.items():
                try:
                    result = self._staged(
                        job, plan, each, Record([*each.audio, *whole_table], bool(recordings))
                    )
                except EarwitnessError as error:
                    result = JobResult(job, "failed", Notes([str(error)]))
                repeated = {f"{job.source}: {warning}" for warning in each.timeline.warnings}
                result.notes.warnings[:] = [line for line in result.notes.warnings if line not in repeated]
                self._commit(result, plan)

    def describe_stdin(self) -> None:
        """Live sound cannot be had again, so where its outputs' names are taken it gets the next free one."""
        destination = self.destination
        self._make_folders()
        wants_scores = not SCORES.isdisjoint(destination.wanted)
        with writes.partial_beside(destination.folder / "scores") if wants_scores else nullcontext() as path:
            with (
                standard_input() as stream,
                path.open("w", encoding="utf-8", newline="") if path else nullcontext() as scores,
            ):
                timeline = self._driver.describe_stream(stream, scores=scores)
            record = Record([Sighting("", "", timeline.recording_id or "")])
            first = Job(Path("standard input"), Path(STDIN_NAME))
            with self._writing([first], inputs=[Path("/dev/stdin")]) as plan:
                for number in count(1):
                    job = replace(first, name=Path(f"{STDIN_NAME}-{number}")) if number > 1 else first
                    self._commit(self._staged(job, plan, Described(timeline), record, path), plan)
                    failures = self.results[-1].notes.failures
                    if not failures or not any(": kept, as" in line for line in failures):
                        break
                    self.notes.failures = self.notes.failures or failures
                    self.results.pop()
        if job != first:
            self.notes.warnings.append(
                f"{job.source}: its outputs are named {job.name}, as {STDIN_NAME} is taken"
            )

    def _staged(
        self, job: Job, plan: Plan, described: Described, record: Record, scores: Path | None = None
    ) -> JobResult:
        """For a timeline that was made in this process."""
        record = record._replace(key=digest(described.timeline.model_dump_json()))
        taken = name_is_taken(job, record, Outputs(self.destination, self._store, job.name), self.destination)
        return taken or stage_outputs(job, plan, self._store, record, described, scores)

    @contextmanager
    def _writing(
        self, jobs: list[Job], inputs: Sequence[Path] = (), always_index: bool = False
    ) -> Iterator[Plan]:
        """Keeps other runs off these jobs' outputs until the block and the table are done."""
        self.jobs, destination, started = jobs, self.destination, time.time()
        self._check(jobs)
        self._make_folders()
        # If a user forgets the table's name, the first recording is taken for it.
        media = [table for table in self._tables if table.is_file() and (is_media(table) or is_audio(table))]
        sources = [path for job in jobs if not job.optional for path in job.files]
        protected = [
            *inputs,
            *sources,
            *media,
            *model_paths(self.settings).values(),
            *filter(None, [destination.subtitles]),
        ]
        self._guard = guard = Guard(protected, destination.force, destination.folder)
        names = [part.name for job in jobs for part in (job, *job.later_parts)]
        folders = {destination.folder / name.parent for name in names}
        index = destination.folder / INDEX_NAME
        with self._store:
            with writes.locked(
                destination.folder, [*names, *(Path(table.name) for table in self._tables)], self.on_wait
            ):
                self._store.create(self._store.root or "")
                reviews = Reviews([entry for entry in self._catalogue(folders) if entry.listing.review])
                asks_index = "html" in destination.formats and (always_index or len(jobs) > 1)
                has_index = asks_index or bool(index.is_file() and guard.written(index))
                yield Plan(
                    self.settings, self._driver.keys.of(), destination, reviews, has_index, self.workers
                )
                if any(result.staged for result in self.results):
                    self._catalogue(folders)  # so that the first search finds the new JSON files listed
                done = [result.job for result in self.results if result.status in ("described", "up to date")]
                is_ours = done or not any(result.status == "kept" for result in self.results)
                for table in self._tables if is_ours else ():
                    with noting_failure(self.notes.failures):
                        format = (
                            "recordings" if table is self.recordings_table else export.table_format(table)
                        )
                        write_table(
                            table, format, destination.folder, done, self.settings, self._store, guard
                        )
            if has_index and is_ours and (jobs or index.is_file()):
                lines = self.notes.failures if "html" in destination.formats else self.notes.warnings
                with writes.locked(destination.folder, [INDEX_NAME]), noting_failure(lines):
                    write_index(destination.folder, self._without_pages(), self._store, guard)
        writes.sweep_partials(
            destination.folder, started, {*folders, *filter(None, [destination.scores_dir])}
        )

    def _check(self, jobs: list[Job]) -> None:
        if self.destination.scores_dir:
            clips = Counter(self.destination.path(job.name, SCORES_COPY) for job in jobs if not job.optional)
            if shared := next((path for path, count in clips.items() if count > 1), None):
                raise UsageError(
                    f"{shared}: --scores-dir has one file a name, and two recordings have this one"
                )
        if len({table.resolve() for table in self._tables}) < len(self._tables):
            raise UsageError("--table and --recordings-table name the same file")
        if self.table:
            export.table_format(self.table)

    def _make_folders(self) -> None:
        for folder in (
            self.destination.folder,
            self.destination.scores_dir,
            *(table.parent for table in self._tables),
        ):
            if folder:
                writes.make_folder(folder)

    def _catalogue(self, folders: set[Path]) -> list[Entry]:
        """The timelines in these folders, and in all others that have outputs."""
        catalogue, real = Catalogue(self._store), {*map(os.path.realpath, folders), *self._store.folders()}
        listed = ((folder, next(os.walk(folder), ("", [], []))[2]) for folder in sorted(real))
        return [entry for folder, names in listed for entry in catalogue.in_folder(folder, set(names))]

    def _work(self, left: Sequence[Job], plan: Plan, ray: str | None) -> None:
        # Progress is in bytes, which are known beforehand as seconds are not.
        total, finished, skipped = sum(job.size for job in left), 0, len(self.results)
        begun: dict[Job, float] = {}

        def on_fraction(job: Job, fraction: float) -> None:
            begun[job] = fraction * job.size
            self.on_progress(
                f"{len(self.results) - skipped} of {len(left)} files", finished + sum(begun.values()), total
            )

        def alone(job: Job) -> Generator[JobResult, None, None]:
            """One file has no others to protect from a crash, and starts sooner in this process."""
            yield describe_file(job, plan, lambda *seconds: on_fraction(job, fraction_done(*seconds)))

        if not left:
            return
        if ray:
            from earwitness.driver.cluster import run_on_ray

            results = run_on_ray(left, plan, ray, self.workers)
        else:
            results = (
                alone(left[0])
                if len(self.jobs) == 1
                else run_in_processes(left, plan, self.workers, on_fraction)
            )
        with closing(results):
            for result in results:
                self._commit(result, plan)
                on_fraction(result.job, 1.0)
                finished += int(begun.pop(result.job))

    def _commit(self, result: JobResult, plan: Plan) -> None:
        job, store, notes = result.job, self._store, result.notes
        try:
            if result.status in ("described", "up to date"):
                for part in job.later_parts:  # what a run without --join made of them is now out of date
                    self._retire(
                        part.name, plan, notes, replace(self.destination, formats=(), scores_dir=None)
                    )
            if result.record and result.described and result.timeline:
                outputs = Outputs(self.destination, store, job.name)
                store.put_aliases(outputs.stem, result.aliases)
                self._forget(outputs)
                stages = result.described.stages | {"describe": ("", result.timeline.model_dump_json())}
                for stage, (key, value) in stages.items():
                    store.put("stages", outputs.stem, value, stage, key)
                put_timeline(store, outputs.path("json"), result.described.timeline, ANALYSIS)
                with self.committing:
                    outputs.commit(result.record, result.staged, self._guard, notes, result.keeps_json)
            elif result.status == "failed":
                self._note_failure(result, plan)
        except EarwitnessError as error:
            store.roll_back()
            notes.failures.append(str(error))
            result = replace(result, status="failed")
        finally:
            discard(result.staged)
        self.results.append(replace(result, record=None, described=None, timeline=None))

    def _note_failure(self, result: JobResult, plan: Plan) -> None:
        """For the index. If the audio has changed, its earlier outputs are about other audio, and go."""
        job, store = result.job, self._store
        stem = self.destination.folder / job.name
        earlier = result.record and store.record(stem)
        if (
            result.record
            and earlier
            and not earlier.sources[0]._replace(path="").is_same_recording(result.record.sources[0])
        ):
            self._retire(job.name, plan, result.notes, self.destination)
        source = (
            os.path.relpath(job.source.resolve(), stem.parent.resolve())
            if job.source.drive == stem.drive
            else ""
        )
        store.put("recordings", stem, json.dumps([source, _cause(result)]), FAILURE)
        store.commit()

    def _retire(self, name: Path, plan: Plan, notes: Notes, destination: Destination) -> None:
        """Remove a name's unedited outputs, and all that the ledger has of it but a review."""
        outputs = Outputs(destination, self._store, name)
        if outputs.record and outputs.record.key:
            removed = Notes()
            outputs.remove(
                outputs.existing, self._guard, removed, bool(plan.reviews.at(outputs.path("json")))
            )
            notes.warnings += removed.warnings + removed.failures
            self._forget(outputs)
            self._store.put_record(outputs.stem, outputs.record._replace(key=""))
            self._store.commit()

    def _forget(self, outputs: Outputs) -> None:
        for slot in self._store.slots("stages", outputs.stem):
            self._store.put("stages", outputs.stem, None, slot)
        self._store.put("recordings", outputs.stem, None, FAILURE)
        forget_timeline(self._store, outputs.path("json"), ANALYSIS)

    def _without_pages(self) -> dict[Path, str]:
        """What this run could not make a page of, with the cause."""
        causes = {}
        for result in self.results:
            has_page = self.destination.path(result.job.name, "html").is_file()
            if result.status == "kept":
                causes[result.job.name] = "another recording's outputs have its name"
            elif result.status == "failed" or (result.notes.failures and not has_page):
                causes[result.job.name] = _cause(result)
        for path, _, cause in (line.partition(": ") for line in self.notes.failures):
            causes[Path(Path(path).name)] = cause
        return causes


def _cause(result: JobResult) -> str:
    """Less the input's path, since the index gets shared."""
    return result.notes.failures[0].removeprefix(f"{result.job.source}: ")
