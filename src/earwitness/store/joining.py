"""`--join`: which files are consecutive parts of one recording, and in what order."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from earwitness.audio.metadata import NAMED_TIME, read_metadata
from earwitness.audio.sources import CLOCK_SLACK_SECONDS, Joined
from earwitness.errors import EarwitnessError
from earwitness.store.inputs import Job, is_audio, is_timeline, name_and_length

# After a longer pause another recording begins, so that a week of nights is seven.
LONGEST_GAP_SECONDS = 12 * 3600
_DATE = re.compile(r"(?:19|20)\d\d(?:[-_./]?\d\d){2}")


@dataclass(frozen=True)
class _File:
    job: Job
    clock: datetime | None
    seconds: float


def join(jobs: Sequence[Job], warnings: list[str]) -> list[Job]:
    """One job for each run of consecutive files, under the name of its first. Other jobs stay as they are."""
    recorders: defaultdict[object, list[_File]] = defaultdict(list)
    joined = []
    for job in jobs:
        if file := _opened(job):
            recorders[_recorder(file)].append(file)
        else:
            joined.append(job)
    for files in recorders.values():
        if [str(file.job.name) for file in files] == sorted(str(file.job.name) for file in files):
            files.sort(key=_numbered_name)  # a shell lists part10 before part2; any other order was meant
        runs = _by_clock(files, warnings) if files[0].clock else [[(file, 0.0) for file in files]]
        joined += map(_as_job, runs)
    if len(recorders) > 1:
        warnings.append(
            "--join: files from other folders or recorders, or with no clock time, are kept apart."
        )
    return sorted(joined, key=lambda job: job.name)


def _opened(job: Job) -> _File | None:
    """None for what is no recording. If that is a fault, describing it will say so."""
    if is_timeline(job.source) or not job.size or (job.optional and not is_audio(job.source)):
        return None
    try:
        seconds = name_and_length(job.source)[1] or 0.0
    except EarwitnessError:
        return None
    clock = read_metadata(job.source).fields["recorded_at"]
    return _File(job, clock and datetime.fromisoformat(clock), seconds)


def _recorder(file: _File) -> tuple[object, ...]:
    """Its folder, less any date; what stands before the time in its name; and its kind of clock."""
    name = file.job.name
    stamp = NAMED_TIME.search(name.name)
    folder = _DATE.sub("", name.parent.as_posix())
    serial = name.name[: stamp.start()] if stamp else ""
    if serial.strip("_- ").isdecimal():  # a file counter
        serial = ""
    return folder, serial, file.clock and file.clock.tzinfo is None


def _numbered_name(file: _File) -> list[str | int]:
    pieces = re.split(r"(\d+)", file.job.name.with_suffix("").as_posix().casefold())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def _by_clock(files: list[_File], warnings: list[str]) -> list[list[tuple[_File, float]]]:
    """Runs of files, each with its start in the run. One that overlaps its run's last begins another."""
    by_clock: defaultdict[datetime, list[_File]] = defaultdict(list)
    for file in files:
        assert file.clock
        by_clock[file.clock].append(file)
    runs: list[tuple[datetime, list[tuple[_File, float]]]] = []
    for clock, same in sorted(by_clock.items()):
        # Some recorders stamp every part with the time of the first. Tracks of one take are equally long.
        is_split = max(file.seconds for file in same) - min(file.seconds for file in same) > 0.2
        for parts in [same] if is_split else [[file] for file in same]:
            gaps = [(clock - began).total_seconds() - run[-1][1] - run[-1][0].seconds for began, run in runs]
            fitting = [gap for gap in gaps if -CLOCK_SLACK_SECONDS <= gap < LONGEST_GAP_SECONDS]
            if not fitting and gaps and min(gaps) < 0:
                other = runs[gaps.index(min(gaps))][1][-1][0].job.source
                warnings.append(
                    f"{parts[0].job.source}: not joined to {other}, as their clock times overlap."
                )
            if not fitting:
                runs.append((clock, []))
            began, run = runs[gaps.index(min(fitting, key=abs))] if fitting else runs[-1]
            start = (clock - began).total_seconds()
            for file in parts:
                run.append((file, start))
                start += file.seconds
    return [run for _, run in runs]


def _as_job(run: list[tuple[_File, float]]) -> Job:
    jobs = [file.job for file, _ in run]
    if len(jobs) == 1:
        return jobs[0]
    folder = jobs[0].source.absolute().parent
    names = tuple(Path(os.path.relpath(job.source.absolute(), folder)).as_posix() for job in jobs)
    last, last_start = run[-1]
    seconds = max(last_start + last.seconds, sum(file.seconds for file, _ in run))
    return replace(
        jobs[0],
        size=sum(job.size for job in jobs),
        optional=False,
        joined=Joined(folder, names, tuple(start for _, start in run), seconds),
        later_parts=tuple(jobs[1:]),
    )
