"""One recording, from its file to its outputs. Worker processes and Ray run this same function."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from earwitness.batch.fingerprints import Fingerprint
from earwitness.batch.inputs import Job
from earwitness.batch.outputs import Destination, atomic_text
from earwitness.batch.reading import OnProgress, Reader, audio_of, is_audio
from earwitness.batch.records import Record, current_record, record_path, recorded_timeline, write_record
from earwitness.errors import EarwitnessError
from earwitness.settings import Settings
from earwitness.timeline import Timeline


@dataclass(frozen=True)
class Plan:
    """What is the same for every file of a run. `key` is the settings' analysis_key."""

    settings: Settings
    key: str
    destination: Destination
    force: bool = False
    threads: int | None = None


@dataclass(frozen=True)
class Outcome:
    """`messages` are the one line of a failure, or the warnings of a success."""

    job: Job
    status: Literal["described", "up to date", "not audio", "failed"]
    messages: tuple[str, ...] = ()

    @classmethod
    def crashed(cls, job: Job) -> "Outcome":
        return cls(job, "failed", (f"{job.source}: the process that was reading it crashed or was killed",))


def describe_file(job: Job, plan: Plan, on_progress: OnProgress | None = None) -> Outcome:
    """A fault of the file is an outcome. A fault of the run, such as a missing model, is raised."""
    record = _record(job, plan)
    if job.optional and not record and not is_audio(job.source):
        return Outcome(job, "not audio")
    reader = _reader(plan.settings, plan.key, plan.threads)
    if not record or "scores" in _missing_formats(job, plan, record):
        reader.prepare(job.source)
    try:
        timeline = _bring_up_to_date(job, plan, reader, record, on_progress)
    except EarwitnessError as error:
        return Outcome(job, "failed", (str(error),))
    except Exception as error:
        return Outcome(job, "failed", (f"{job.source}: {type(error).__name__}: {error}",))
    return Outcome(job, "described", tuple(f"{job.source}: {warning}" for warning in timeline.warnings))


def is_up_to_date(job: Job, plan: Plan) -> bool:
    return not _missing_formats(job, plan, _record(job, plan))


@lru_cache(maxsize=1)
def _reader(settings: Settings, key: str, threads: int | None) -> Reader:
    return Reader(settings, threads)


def _record(job: Job, plan: Plan) -> Record | None:
    return None if plan.force else current_record(plan.destination.folder / job.name, job.source, plan.key)


def _missing_formats(job: Job, plan: Plan, record: Record | None) -> list[str]:
    made = record.outputs if record else {}
    return [
        format
        for format, detail in _wanted(plan.destination).items()
        if made.get(format) != detail or not plan.destination.path(job.name, format).is_file()
    ]


def _wanted(destination: Destination) -> dict[str, bool]:
    return {format: destination.detail and format == "text" for format in destination.formats}


def _bring_up_to_date(
    job: Job, plan: Plan, reader: Reader, record: Record | None, on_progress: OnProgress | None
) -> Timeline:
    """Stale outputs go, then the record is written, then the outputs that it lists.

    So wherever the process is killed, an output that a record lists is either current or absent.
    """
    destination, stem = plan.destination, plan.destination.folder / job.name
    missing = _missing_formats(job, plan, record)
    rendered = [format for format in missing if format != "scores"]
    with (
        atomic_text(destination.path(job.name, "scores")) if "scores" in missing else nullcontext() as scores
    ):
        if record and not scores:
            timeline = recorded_timeline(stem)
        else:
            record = record or Record(key=plan.key, source=Fingerprint.of(job.source), outputs={})
            timeline = reader.read(job.source, scores, on_progress=on_progress)
            _remove(record_path(stem))
        for format in rendered:
            _remove(destination.path(job.name, format))
    record.outputs |= _wanted(destination)
    write_record(stem, record, timeline)
    destination.write(job.name, timeline, audio_of(job.source, timeline), rendered)
    return timeline


def _remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise EarwitnessError(f"{path}: cannot write: {error.strerror}") from error
