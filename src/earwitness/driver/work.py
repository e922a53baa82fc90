"""One recording, from its file to its finished outputs. Worker processes and Ray run this same code.

A worker only reads the ledger, and leaves its outputs under hidden names. The run then commits them.
"""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from secrets import token_hex
from typing import Literal, Self, TextIO

from earwitness.driver.driver import Described, Driver, OnProgress, job_key
from earwitness.driver.outputs import INDEX_NAME, SCORES, Destination, Outputs
from earwitness.errors import EarwitnessError, Notes
from earwitness.formats import PAGE_SOUND
from earwitness.io import writes
from earwitness.settings import Settings
from earwitness.store.catalogue import Entry
from earwitness.store.guard import of_another_recording
from earwitness.store.identity import LEGACY_PREFIX, digest
from earwitness.store.inputs import Job, is_timeline
from earwitness.store.listing import ANALYSIS, FILE, OWN_REVIEW, search_texts
from earwitness.store.overlap import View, with_reviews
from earwitness.store.store import Record, Row, Store, Written
from earwitness.timeline import Timeline


class Reviews:
    """The reviewed timelines of an output folder, by recording and by path."""

    def __init__(self, entries: Sequence[Entry], store: Store) -> None:
        reviews = [entry for entry in entries if entry.listing.review and entry.slot != ANALYSIS]
        self._by_path = {entry.path: entry for entry in reviews if entry.slot == FILE}
        self._by_key: defaultdict[str | None, list[Entry]] = defaultdict(list)
        for entry in (_reviewed_parts(entry, store) for entry in reviews):
            for key in {entry.path, *(piece.recording_id for piece in entry.listing.pieces)}:
                self._by_key[key].append(entry)
        self.legacy_ids = {key for key in self._by_key if key and key.startswith(LEGACY_PREFIX)}

    def at(self, saved: Path) -> Entry | None:
        return self._by_path.get(_located(saved))

    def for_job(self, saved: Path, record: Record, aliases: dict[str, str]) -> list[Entry]:
        """The reviews that may be of the record's audio. Without audio, only the user's own at `saved`."""
        ids = {source.recording_id for source in record.sources if record.is_audio}
        keys = [_located(saved), *ids, *(old for old in self.legacy_ids if aliases.get(old) in ids)]
        found = dict.fromkeys(entry for key in keys for entry in self._by_key.get(key, ()))
        return [entry for entry in found if record.is_audio or _is_own(entry)]


@dataclass(frozen=True, eq=False)
class Plan:
    """What is the same for every file of a run. `key` is a digest of the settings and the models."""

    settings: Settings
    key: str
    destination: Destination
    reviews: Reviews
    has_index: bool = False
    threads: int | None = None

    @property
    def driver(self) -> Driver:
        return _driver(self.settings, self.key, self.threads)


@dataclass
class JobResult:
    """What the run has to commit for one job. It is "kept" if another recording's outputs have its name.

    `stages` and `analysis` are rows for the ledger; the stage "describe" follows any review, and `analysis`
    does not. `staged` has the hidden file and the ledger's row for each finished output.
    """

    job: Job
    status: Literal["described", "up to date", "not audio", "kept", "failed"]
    notes: Notes = field(default_factory=Notes)
    record: Record | None = None
    stages: dict[str, Row] = field(default_factory=dict)
    analysis: tuple[str, str] | None = None
    staged: dict[str, tuple[Path, Written]] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)

    @classmethod
    def failed(cls, job: Job, error: Exception, record: Record | None = None) -> Self:
        line = str(error) if isinstance(error, EarwitnessError) else f"{job.source}: {error!r}"
        return cls(job, "failed", Notes([line]), record)

    @classmethod
    def crashed(cls, job: Job) -> Self:
        cause = "the process that was reading it crashed or was killed"
        return cls(job, "failed", Notes([f"{job.source}: {cause}"]))

    @property
    def is_done(self) -> bool:
        return self.status in ("described", "up to date")

    @property
    def cause(self) -> str:
        """Its first failure without the input's path, for the index, which users share."""
        return self.notes.failures[0].removeprefix(f"{self.job.source}: ")

    def discard(self) -> None:
        """Deletes the hidden files that are left."""
        for partial, _ in self.staged.values():
            with suppress(OSError):
                partial.unlink()


def describe_file(job: Job, plan: Plan, on_progress: OnProgress = lambda *_: None) -> JobResult:
    """A fault of the file is a result. A fault of the run, such as a missing model, is raised."""
    with Store(plan.destination.folder) as store:
        return JobResult(job, "not audio") if job.is_skipped else Work(job, plan, store).describe(on_progress)


class Work:
    """One job of a run. `review` is the review that has the name of its JSON output, if there is one."""

    def __init__(self, job: Job, plan: Plan, store: Store) -> None:
        self.job, self.plan, self.store = job, plan, store
        self.outputs = Outputs(plan.destination, store, job.name)
        self.review, self.force = plan.reviews.at(self.outputs.json), plan.destination.force

    def is_up_to_date(self) -> bool:
        """A quick test. A file that has been moved or touched is left to a worker, which reads it whole."""
        if not (record := self.outputs.record) or self.force:
            return False
        return (
            record.key == job_key(self.plan.key, self.job, [each.recording_id for each in record.sources])
            and record.reviews == _digest_of(self._reviews(record), followed=True)
            and not self.outputs.missing(record.key, record.timeline, _is_own(self.review))
            and [source.path for source in record.sources] == [str(path.resolve()) for path in self.job.files]
            and all(source.is_untouched for source in record.sources)
        )

    def describe(self, on_progress: OnProgress) -> JobResult:
        job, store, driver, old = self.job, self.store, self.plan.driver, self.outputs.record
        earlier, known = {each.path: each for each in old.sources} if old else {}, set(store.aliases.items())
        try:
            sources = [store.sight(path, earlier.get(str(path.resolve()))) for path in job.files]
        except EarwitnessError as error:
            return JobResult.failed(job, error)
        # A named pipe has no id until it has been read, so its outputs are never up to date.
        key = job_key(self.plan.key, job, [source.recording_id or token_hex() for source in sources])
        if taken := self._name_is_taken(record := Record(sources, not is_timeline(job.source), key)):
            return taken
        driver.load_models(job.source)
        stored = (lambda key: None) if self.force else store.stage
        try:
            with self.plan.destination.scores_file(self.outputs.missing(key, "", False)) as scores:
                described = driver.describe(job, sources, stored, scores=scores, on_progress=on_progress)
                result = self._stage(record, described, scores)
        except Exception as error:
            return JobResult.failed(job, error, record)
        return replace(result, aliases=dict(store.aliases.items() - known))

    def stage(self, record: Record, described: Described, scores: TextIO | None = None) -> JobResult:
        """Like `describe`, for a timeline that is made already: from a table, or from standard input."""
        record = record._replace(key=digest(described.timeline.model_dump_json()))
        try:
            return self._name_is_taken(record) or self._stage(record, described, scores)
        except EarwitnessError as error:
            return JobResult.failed(self.job, error)

    def _name_is_taken(self, record: Record) -> JobResult | None:
        """The result for a job whose name has the outputs of another recording."""
        other, paths = self.outputs.record and self.outputs.record.sources[0], self.outputs.existing.values()
        if self.force or not other or not paths or other.is_same_recording(record.sources[0]):
            return None
        return JobResult(self.job, "kept", Notes([str(of_another_recording(path, other)) for path in paths]))

    def _reviews(self, record: Record) -> list[Entry]:
        return self.plan.reviews.for_job(self.outputs.json, record, self.store.aliases)

    def _stage(self, record: Record, described: Described, scores: TextIO | None) -> JobResult:
        """Applies any review of the recording, and writes the outputs that are missing under hidden names."""
        outputs, review, reviews, notes = self.outputs, self.review, self._reviews(record), Notes()
        is_new = self.force or not outputs.record or outputs.record.key != record.key
        timeline, is_foreign = described.timeline, False
        if reviews:
            own = Entry.of(timeline, str(outputs.json), record.sources)
            timeline = self._reviewed(timeline, with_reviews(own, reviews, self.store.aliases))
            if review and (record.is_audio or _is_own(review)):
                is_foreign = not with_reviews(own, [review], self.store.aliases).layers
        if is_foreign and "json" in self.plan.destination.formats:
            cause = "it is a review of other audio, channels or times"
            notes.failures.append(f"{outputs.json}: kept, as {cause}; use another folder")
        elif review and _is_own(review) and not is_foreign and is_new:
            lacks_words = self.plan.settings.transcribe and not review.listing.has_words
            line = f"{outputs.json}: reviewed, so it is kept, and the other outputs follow it"
            notes.warnings.append(f"{line}; only they and searches get the words" if lacks_words else line)
        text = timeline.model_dump_json()
        record = record._replace(reviews=_digest_of(reviews, followed=not is_foreign), timeline=digest(text))
        result = JobResult(self.job, "described", notes, record, described.stages | {"describe": ("", text)})
        result.analysis = search_texts(described.timeline, is_copy=lambda: True)
        missing = outputs.missing(record.key, record.timeline, keeps_json=_is_own(review) or is_foreign)
        try:
            for format, row in missing.items():
                row = row._replace(source=record.sources[0])
                self._render(replace(described, timeline=timeline), format, row, scores, result)
        except BaseException:
            result.discard()
            raise
        if not (is_new or result.staged):
            return replace(result, status="up to date")
        notes.warnings[:0] = [f"{self.job.source}: {warning}" for warning in timeline.warnings]
        return result

    def _reviewed(self, timeline: Timeline, view: View) -> Timeline:
        """The timeline with the verdicts of the reviews, and any clock time that was typed into its own."""
        if not view.layers:
            return timeline
        reviewed, review = view.read(self.store), self.review
        if not timeline.is_transcribed:  # words are written only on request, whatever the review holds
            reviewed = reviewed.updated(transcript=[])
        if review and review.listing.clock_source in (None, timeline.clock_source) and not timeline.parts:
            clocks = (review.listing.pieces[0].clock for each, _ in view.layers if each.path == review.path)
            reviewed = reviewed.updated(recorded_at=next(clocks, None) or timeline.recorded_at)
        return self.plan.driver.pipeline.from_timeline(reviewed)

    def _render(
        self, described: Described, format: str, row: Written, scores: TextIO | None, result: JobResult
    ) -> None:
        """Adds one output to `result.staged` and, for a long report, the copy of its sound."""
        path, plan = self.outputs.path(format), self.plan
        index = Path("../" * len(self.job.name.parent.parts), INDEX_NAME) if plan.has_index else None
        options: dict[str, object] = {"index": index, "warnings": result.notes.warnings}
        options |= {"subtitles": plan.destination.subtitles, "encoding": plan.settings.encoding}
        with writes.partial_beside(path) as partial, writes.partial_beside(path) as sound:
            if scores and format in SCORES:
                scores.flush()
                shutil.copyfile(scores.name, partial)
            else:
                text = described.render(format, output=path, detail=row.detail, copy=sound, **options)
                partial.write_bytes(text.encode())
            for each, file in ((format, partial), (PAGE_SOUND, sound)):
                if file.exists():
                    made = row._replace(checksums=[writes.checksum(file)])
                    result.staged[each] = file.replace(writes.partial_name(path)), made


def _reviewed_parts(review: Entry, store: Store) -> Entry:
    """A join that only copies the reviews of some parts must not replace the analysis of the others."""
    if _is_own(review) or len(review.listing.pieces) == 1:
        return review
    timeline = review.read(store)
    judged = [*(event for event in timeline.events if event.confirmed), *timeline.rejected]
    has_verdict = (any(p.start <= event.start < p.end for event in judged) for p in review.listing.pieces)
    return replace(review, listing=review.listing.keeping(has_verdict))


def _located(saved: Path) -> str:
    return str(saved.parent.resolve() / saved.name)


def _is_own(review: Entry | None) -> bool:
    return review is not None and review.listing.review == OWN_REVIEW


def _digest_of(reviews: Sequence[Entry], followed: bool) -> str:
    return digest(sorted(entry.stamp for entry in reviews), followed)


@lru_cache(maxsize=1)
def _driver(settings: Settings, key: str, threads: int | None) -> Driver:
    """A worker keeps its models from one file to the next."""
    return Driver(settings, threads)
