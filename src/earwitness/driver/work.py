"""One recording, from its file to its finished outputs. Worker processes and Ray run this same function.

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

from earwitness import export
from earwitness.driver.driver import Described, Driver, OnProgress
from earwitness.driver.keys import job_key
from earwitness.driver.outputs import INDEX_NAME, SCORES, Destination, Outputs, Staged
from earwitness.errors import EarwitnessError, Notes
from earwitness.formats import PAGE_SOUND
from earwitness.io import writes
from earwitness.settings import Settings
from earwitness.store.catalogue import Entry
from earwitness.store.guard import of_another_recording
from earwitness.store.identity import LEGACY_PREFIX, digest
from earwitness.store.inputs import Job, is_audio, is_timeline
from earwitness.store.listing import ANALYSIS, FILE, OWN_REVIEW
from earwitness.store.overlap import with_reviews
from earwitness.store.store import Record, Store, Written
from earwitness.timeline import Timeline

Status = Literal["described", "up to date", "not audio", "kept", "failed"]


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
        """Those that may be of the record's audio.

        What comes from a table has only the one under its name.
        """
        ids = {source.recording_id for source in record.sources if record.is_audio}
        keys = [_located(saved), *ids, *(old for old in self.legacy_ids if aliases.get(old) in ids)]
        found = list(dict.fromkeys(entry for key in keys for entry in self._by_key.get(key, ())))
        return found if record.is_audio else list(filter(_is_own, found))


def _reviewed_parts(review: Entry, store: Store) -> Entry:
    """A join that only copies the reviews of some parts must not stand in for the analysis of the others."""
    if _is_own(review) or len(review.listing.pieces) == 1:
        return review
    timeline = review.read(store)
    judged = [event.start for event in timeline.events if event.confirmed] + [
        e.start for e in timeline.rejected
    ]
    pieces = [
        p if any(p.start <= at < p.end for at in judged) else p._replace(end=p.start)
        for p in review.listing.pieces
    ]
    return replace(review, listing=review.listing._replace(pieces=pieces))


@dataclass(frozen=True, eq=False)
class Plan:
    """What is the same for every file of a run. `key` stands for the settings and the models."""

    settings: Settings
    key: str
    destination: Destination
    reviews: Reviews
    has_index: bool = False
    threads: int | None = None


@dataclass(frozen=True)
class JobResult:
    """What the run has to commit for one job. It is "kept" if another recording's outputs have its name.

    `timeline` follows any review, and the one in `described` does not.
    """

    job: Job
    status: Status
    notes: Notes = field(default_factory=Notes)
    record: Record | None = None
    described: Described | None = None
    timeline: Timeline | None = None
    staged: dict[str, Staged] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)

    @classmethod
    def failed(cls, job: Job, error: Exception, record: Record | None = None) -> Self:
        line = str(error) if isinstance(error, EarwitnessError) else f"{job.source}: {error!r}"
        return cls(job, "failed", Notes([line]), record)

    @classmethod
    def crashed(cls, job: Job) -> Self:
        cause = "the process that was reading it crashed or was killed"
        return cls.failed(job, EarwitnessError(f"{job.source}: {cause}"))

    @property
    def is_done(self) -> bool:
        return self.status in ("described", "up to date")

    @property
    def cause(self) -> str:
        """Of its first failure, less the input's path, since the index gets shared."""
        return self.notes.failures[0].removeprefix(f"{self.job.source}: ")


def is_up_to_date(job: Job, plan: Plan, store: Store) -> bool:
    """A quick test. A file that has been moved or touched is left to a worker, which reads it through."""
    outputs = Outputs(plan.destination, store, job.name)
    if not (record := outputs.record) or plan.destination.force:
        return False
    reviews = plan.reviews.for_job(saved := outputs.path("json"), record, store.aliases)
    return (
        record.key == job_key(plan.key, job, [source.recording_id for source in record.sources])
        and record.reviews == _digest_of(reviews, followed=True)
        and not outputs.missing(record.key, record.timeline, _is_own(plan.reviews.at(saved)))
        and [source.path for source in record.sources] == [str(path.resolve()) for path in job.files]
        and all(source.is_untouched for source in record.sources)
    )


def describe_file(job: Job, plan: Plan, on_progress: OnProgress | None = None) -> JobResult:
    """A fault of the file is a result. A fault of the run, such as a missing model, is raised."""
    if job.optional and not is_audio(job.source):
        return JobResult(job, "not audio")
    destination, driver = plan.destination, _driver(plan.settings, plan.key, plan.threads)
    with Store(destination.folder) as store:
        outputs = Outputs(destination, store, job.name)
        earlier = {source.path: source for source in outputs.record.sources} if outputs.record else {}
        known = dict(store.aliases)
        try:
            sources = [store.sight(path, earlier.get(str(path.resolve()))) for path in job.files]
        except EarwitnessError as error:
            return JobResult.failed(job, error)
        # A named pipe has no id until it has been read, so its outputs are never up to date.
        key = job_key(plan.key, job, [source.recording_id or token_hex() for source in sources])
        record = Record(sources, not is_timeline(job.source), key)
        if taken := _name_is_taken(job, record, outputs, destination):
            return taken
        driver.load_models(job.source)
        try:
            with destination.scores_file(outputs.missing(key, "", False)) as scores:
                described = driver.describe(
                    job,
                    sources=sources,
                    store=store,
                    force=destination.force,
                    scores=scores,
                    on_progress=on_progress,
                )
                result = _stage_outputs(job, plan, store, record, described, scores)
        except Exception as error:
            return JobResult.failed(job, error, record)
        return replace(result, aliases=dict(store.aliases.items() - known.items()))


def stage_timeline(
    job: Job, plan: Plan, store: Store, record: Record, described: Described, scores: TextIO | None = None
) -> JobResult:
    """As `describe_file`, for a timeline that is made already: from a table, or from standard input."""
    record = record._replace(key=digest(described.timeline.model_dump_json()))
    try:
        taken = _name_is_taken(job, record, Outputs(plan.destination, store, job.name), plan.destination)
        return taken or _stage_outputs(job, plan, store, record, described, scores)
    except EarwitnessError as error:
        return JobResult.failed(job, error)


def _name_is_taken(job: Job, record: Record, outputs: Outputs, destination: Destination) -> JobResult | None:
    """The result for a job whose name has the outputs of another recording."""
    if destination.force or not outputs.record or not outputs.existing:
        return None
    if (other := outputs.record.sources[0]).is_same_recording(record.sources[0]):
        return None
    lines = [str(of_another_recording(path, other)) for path in outputs.existing.values()]
    return JobResult(job, "kept", Notes(lines))


def _stage_outputs(
    job: Job, plan: Plan, store: Store, record: Record, described: Described, scores: TextIO | None
) -> JobResult:
    """Follow any review of the recording, and write the outputs that are missing under hidden names."""
    destination, notes = plan.destination, Notes()
    outputs = Outputs(destination, store, job.name)
    is_new = destination.force or not outputs.record or outputs.record.key != record.key
    saved, timeline = outputs.path("json"), described.timeline
    at_name = plan.reviews.at(saved)
    own = Entry.of(timeline, str(saved), record.sources)
    reviews = plan.reviews.for_job(saved, record, store.aliases)
    if (view := with_reviews(own, reviews, store.aliases)).layers:
        reviewed = view.read(store)
        if not timeline.is_transcribed:  # words are written only on request, whatever the review holds
            reviewed = reviewed.model_copy(update={"transcript": []})
        if at_name and at_name.listing.clock_source in (None, timeline.clock_source) and not timeline.parts:
            typed = (
                any(layer.path == at_name.path for layer in view.entries[1:])
                and at_name.listing.pieces[0].clock
            )
            reviewed = reviewed.model_copy(update={"recorded_at": typed or timeline.recorded_at})
        timeline = _driver(plan.settings, plan.key, plan.threads).pipeline.from_timeline(reviewed)
    is_foreign = bool(
        at_name
        and (record.is_audio or _is_own(at_name))
        and not with_reviews(own, [at_name], store.aliases).layers
    )
    if is_foreign and "json" in destination.formats:
        notes.failures.append(
            f"{saved}: kept, as it is a review of other audio, channels or times; use another folder"
        )
    elif at_name and _is_own(at_name) and not is_foreign and is_new:
        wordless = plan.settings.transcribe and not at_name.listing.has_words
        notes.warnings.append(
            f"{saved}: reviewed, so it is kept, and the other outputs follow it"
            + "; only they and searches get the words" * wordless
        )
    result = digest(timeline.model_dump_json())
    record = record._replace(reviews=_digest_of(reviews, followed=not is_foreign), timeline=result)
    staged: dict[str, Staged] = {}
    try:
        for format, detail in outputs.missing(record.key, result, _is_own(at_name) or is_foreign).items():
            made = Written(record.sources[0], [], record.key, result, detail, destination.dialogue(format))
            files = _render(job, plan, replace(described, timeline=timeline), format, detail, scores, notes)
            for each, partial in files.items():
                staged[each] = Staged(partial, made._replace(checksums=[writes.checksum(partial)]))
    except BaseException:
        discard(staged)
        raise
    if is_new or staged:
        notes.warnings[:0] = [f"{job.source}: {warning}" for warning in timeline.warnings]
    status: Status = "described" if is_new or staged else "up to date"
    return JobResult(job, status, notes, record, described, timeline, staged)


def discard(staged: dict[str, Staged]) -> None:
    for each in staged.values():
        with suppress(OSError):
            each.partial.unlink()


def _render(
    job: Job, plan: Plan, described: Described, format: str, detail: bool, scores: TextIO | None, notes: Notes
) -> dict[str, Path]:
    """The hidden file that holds this output and, for a long report, the one that holds its sound."""
    path = plan.destination.path(job.name, format)
    with writes.partial_beside(path) as partial, writes.partial_beside(path) as sound:
        if scores and format in SCORES:
            scores.flush()
            shutil.copyfile(scores.name, partial)
        else:
            text = export.render(
                described.timeline,
                format,
                audio=described.first_file,
                output=path,
                detail=detail,
                subtitles=plan.destination.subtitles,
                encoding=plan.settings.encoding,
                warnings=notes.warnings,
                sound_copy=sound,
                index=Path("../" * len(job.name.parent.parts), INDEX_NAME) if plan.has_index else None,
            )
            partial.write_bytes(text.encode())
        files = {format: partial, PAGE_SOUND: sound}
        return {
            each: file.replace(writes.partial_name(path)) for each, file in files.items() if file.exists()
        }


def _located(saved: Path) -> str:
    return str(saved.parent.resolve() / saved.name)


def _is_own(review: Entry | None) -> bool:
    return review is not None and review.listing.review == OWN_REVIEW


def _digest_of(reviews: Sequence[Entry], followed: bool) -> str:
    return digest(sorted(entry.stamp for entry in reviews), followed)


@lru_cache(maxsize=1)
def _driver(settings: Settings, key: str, threads: int | None) -> Driver:
    return Driver(settings, threads)
