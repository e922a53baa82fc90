"""A whole run into an output folder: each recording's outputs, then the table and the index of them all."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path

from more_itertools import duplicates_everseen, partition

from earwitness import export
from earwitness.driver.commit import Committer
from earwitness.driver.driver import Driver, model_paths
from earwitness.driver.live import standard_input
from earwitness.driver.outputs import INDEX_NAME, SCORES_COPY, Destination
from earwitness.driver.work import JobResult, Plan, Reviews, Work, describe_file
from earwitness.driver.workers import run_in_processes, run_on_ray
from earwitness.errors import Notes, UsageError, noting_failure
from earwitness.io import writes
from earwitness.settings import Settings
from earwitness.store.catalogue import Catalogue, Entry
from earwitness.store.guard import Guard
from earwitness.store.identity import Sighting
from earwitness.store.inputs import Job, is_audio, is_media
from earwitness.store.store import Record, Store


@dataclass
class Run:
    """`results` grows as files finish, so it also shows how far an interrupted run came.

    `notes` are about the run as a whole. `on_progress` gets a text, and the bytes done and in all. An
    exception that it raises stops the run, with every finished recording kept. `committing` is held while a
    recording's outputs take their names.
    """

    settings: Settings
    destination: Destination
    table: Path | None = None
    recordings_table: Path | None = None
    workers: int | None = None
    on_progress: Callable[[str, float, float], object] = lambda *_: None
    on_wait: Callable[[], object] = lambda: None
    committing: AbstractContextManager[object] = field(default_factory=nullcontext)
    jobs: list[Job] = field(default_factory=list)
    results: list[JobResult] = field(default_factory=list)
    notes: Notes = field(default_factory=Notes)

    def __post_init__(self) -> None:
        if self.table and self.recordings_table and self.table.resolve() == self.recordings_table.resolve():
            raise UsageError("--table and --recordings-table name the same file")
        self._tables = {self.table: export.table_format(self.table)} if self.table else {}
        self._tables |= {self.recordings_table: "recordings"} if self.recordings_table else {}
        self._driver = Driver(self.settings, self.workers)
        self._store = Store(self.destination.folder)

    def describe_files(self, paths: Sequence[Path], join: bool, ray: str | None) -> None:
        jobs = self._driver.jobs(paths, join, self.notes)
        self.describe_jobs(jobs, ray, always_index=any(map(os.path.isdir, paths)))

    def describe_jobs(self, jobs: list[Job], ray: str | None = None, always_index: bool = False) -> None:
        with self._writing(jobs, always_index=always_index) as folder:
            left, done = partition(lambda job: Work(job, folder.plan, self._store).is_up_to_date(), jobs)
            self.results.extend(folder.commit(JobResult(job, "up to date")) for job in done)
            # The largest go first, so that no worker is alone with a long one at the end.
            if by_size := sorted(left, key=lambda job: -job.size):
                self._work(by_size, folder, ray)

    def describe_events(self, table: Path, recordings: Sequence[Path]) -> None:
        """An output belongs to the recording where one is given, and otherwise to the table."""
        described = self._driver.from_table(table, recordings, self.notes)
        remarks = (warning for each in described.values() for warning in each.timeline.warnings)
        self.notes.warnings += [f"{table}: {remark}" for remark in dict.fromkeys(remarks)]
        whole_table = [] if recordings else [self._store.sight(table)]
        with self._writing(list(described), inputs=[table, *recordings]) as folder:
            for job, each in described.items():
                record = Record([*each.audio, *whole_table], is_audio=bool(recordings))
                result = Work(job, folder.plan, self._store).stage(record, each)
                repeated = {f"{job.source}: {warning}" for warning in each.timeline.warnings}
                result.notes.warnings[:] = [line for line in result.notes.warnings if line not in repeated]
                self.results.append(folder.commit(result))

    def describe_stdin(self) -> None:
        """Live sound cannot be had again, so if its outputs' name is taken, it gets the next free one."""
        self._make_folders()
        job = Job(Path("standard input"), Path("stdin"))
        with self.destination.scores_file(self.destination.wanted) as scores:
            with standard_input() as stream:
                described = self._driver.describe_stream(stream, scores=scores)
            record = Record([Sighting("", "", described.timeline.recording_id or "")])
            with self._writing([job], inputs=[Path("/dev/stdin")]) as folder:
                for number in count(2):
                    staged = Work(job, folder.plan, self._store).stage(record, described, scores)
                    if (result := folder.commit(staged)).status == "failed" or not result.notes.failures:
                        break
                    self.notes.failures = self.notes.failures or result.notes.failures
                    job = replace(job, name=Path(f"stdin-{number}"))
                self.results.append(result)
        if self.notes.failures:
            self.notes.warnings.append(f"{job.source}: its outputs are named {job.name}, as stdin is taken")

    @contextmanager
    def _writing(
        self, jobs: list[Job], inputs: Sequence[Path] = (), always_index: bool = False
    ) -> Iterator[Committer]:
        """Keeps other runs off these jobs' outputs until the block is done and the tables are written."""
        self.jobs, destination, store, started = jobs, self.destination, self._store, time.time()
        self._check_scores_dir(jobs)
        self._make_folders()
        root, wants_pages = destination.folder, "html" in destination.formats
        guard = Guard([*inputs, *self._inputs(jobs)], destination.force, root)
        names = [part.name for job in jobs for part in (job, *job.later_parts)]
        folders, index = {root / name.parent for name in names}, root / INDEX_NAME
        with store:
            with writes.locked(root, [*names, *(Path(table.name) for table in self._tables)], self.on_wait):
                store.create(store.root)
                catalogue = Catalogue(store, self.notes.warnings)
                reviews = Reviews(self._listed(catalogue, folders), store)
                has_index = wants_pages and (always_index or len(jobs) > 1)
                has_index = has_index or bool(index.is_file() and guard.written(index))
                plan = Plan(self.settings, self._driver.key(), destination, reviews, has_index, self.workers)
                yield (committer := Committer(plan, store, guard, self.committing))
                for stem in catalogue.orphans:
                    committer.drop_orphan(Path(os.path.relpath(stem, store.root)))
                # List the new JSON files now, so that the first search need not parse them.
                if any(result.staged for result in self.results):
                    self._listed(Catalogue(store), folders)
                done = [result.job for result in self.results if result.is_done]
                # If all names are other recordings', then so are the tables and the index.
                is_ours = done or not any(result.status == "kept" for result in self.results)
                for table, format in self._tables.items() if is_ours else ():
                    with noting_failure(self.notes.failures):
                        committer.write_table(table, format, done)
            if has_index and is_ours and (jobs or index.is_file()):
                lines = self.notes.failures if wants_pages else self.notes.warnings
                with writes.locked(root, [INDEX_NAME]), noting_failure(lines):
                    committer.write_index(dict(self._without_pages()))
        writes.sweep_partials(root, started, {*folders, destination.scores_dir or root})

    def _inputs(self, jobs: list[Job]) -> Iterator[Path]:
        yield from (path for job in jobs if not job.optional for path in job.files)
        yield from filter(None, [self.destination.subtitles, *model_paths(self.settings).values()])
        # If a user forgets the table's name, the first recording is taken for it.
        yield from (path for path in self._tables if path.is_file() and (is_media(path) or is_audio(path)))

    def _check_scores_dir(self, jobs: list[Job]) -> None:
        clips = (self.destination.path(job.name, SCORES_COPY) for job in jobs if not job.optional)
        if self.destination.scores_dir and (shared := next(duplicates_everseen(clips), None)):
            raise UsageError(f"{shared}: two recordings would have this one file in --scores-dir")

    def _make_folders(self) -> None:
        folders = self.destination.folder, self.destination.scores_dir, *(t.parent for t in self._tables)
        for folder in filter(None, folders):
            writes.make_folder(folder)

    def _listed(self, catalogue: Catalogue, folders: set[Path]) -> list[Entry]:
        """The timelines in these folders, and in all others that have outputs."""
        real = {*map(os.path.realpath, folders), *self._store.folders()}
        listed = ((folder, next(os.walk(folder), ("", [], []))[2]) for folder in sorted(real))
        return [entry for folder, names in listed for entry in catalogue.in_folder(folder, set(names))]

    def _work(self, left: Sequence[Job], folder: Committer, ray: str | None) -> None:
        # Progress is in bytes, which unlike seconds are known beforehand.
        total, finished, skipped = sum(job.size for job in left), 0.0, len(self.results)
        begun: dict[Job, float] = {}

        def show(job: Job, seconds: float, expected_seconds: float | None) -> None:
            begun[job] = job.size * min(float(seconds) / expected_seconds, 1) if expected_seconds else 0
            text = f"{len(self.results) - skipped} of {len(left)} files"
            self.on_progress(text, finished + sum(begun.values()), total)

        if ray:
            results = run_on_ray(left, folder.plan, ray)
        elif len(self.jobs) == 1:  # it has no others to protect from a crash, and starts sooner here
            results = (describe_file(job, folder.plan, partial(show, job)) for job in left)
        else:
            results = run_in_processes(left, folder.plan, show)
        with closing(results):
            for result in results:
                self.results.append(folder.commit(result))
                show(result.job, 1, 1)
                finished += begun.pop(result.job)

    def _without_pages(self) -> Iterator[tuple[Path, str]]:
        """Each name that this run could not make a page for, with the cause."""
        for result in self.results:
            has_page = self.destination.path(result.job.name, "html").is_file()
            if result.status == "kept":
                yield result.job.name, "another recording's outputs have its name"
            elif result.status == "failed" or (result.notes.failures and not has_page):
                yield result.job.name, result.cause
        for path, _, cause in (line.partition(": ") for line in self.notes.failures):
            yield Path(Path(path).name), cause
