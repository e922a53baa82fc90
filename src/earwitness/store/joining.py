"""`--join`: which files one recorder wrote in a row, and where each lies in the joined recording."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from fractions import Fraction
from pathlib import Path
from typing import Any

from more_itertools import map_reduce

from earwitness.audio.decode import Joined
from earwitness.audio.metadata import read_in_zone
from earwitness.errors import EarwitnessError, UsageError
from earwitness.io.clocks import CLOCK_SLACK_SECONDS, in_zone, iso
from earwitness.settings import Settings
from earwitness.store.inputs import Job, is_timeline, name_and_length
from earwitness.timeline import Part

DAY_SECONDS = 24 * 3600
# After a longer pause another recording begins, so that a week of nights is seven recordings.
LONGEST_GAP_SECONDS = 12 * 3600
# A timecode counts whole frames, and the tracks of one take may differ in length by this much.
FRAME_SLACK_SECONDS = 0.1
# Timecode in record-run stands still between takes. Only the clock shows that they were this far apart.
SHORTEST_BREAK_SECONDS = 10
# How many runs a file may continue, counting back from the newest. A take has a run for each track.
MOST_OPEN_RUNS = 64


@dataclass(frozen=True)
class _File:
    """`stamp` is the clock time that the recorder wrote. `clock` and `start` are its place in its run."""

    job: Job
    seconds: float
    stamp: datetime | None
    time_reference: Fraction | None
    timecode: str | None
    clock: datetime | None
    start: float = 0.0


def join(jobs: Sequence[Job], warnings: list[str], settings: Settings) -> list[Job]:
    """One job for each run of consecutive files, under the name of its first. Other jobs stay as they are."""
    recorders: defaultdict[object, list[_File]] = defaultdict(list)
    others = []
    for job in jobs:
        if (seconds := _length(job)) is None:
            others.append(job)
            continue
        metadata = read_in_zone(job.source, settings.frame_rate, settings.timezone)
        stamp = metadata.clock and in_zone(metadata.clock, settings.timezone)
        file = _File(job, seconds, stamp, metadata.time_reference, metadata.fields["timecode"], stamp)
        # Times with and without an offset cannot be compared. Without times, no run can cross two folders.
        kind = stamp.tzinfo is None if stamp else job.source.absolute().parent
        recorders[metadata.recorder, kind].append(file)
    runs = [run for files in recorders.values() for run in _runs(files, warnings)]
    if settings.recorded_at and len(runs) > 1:
        raise UsageError(
            f"--recorded-at is the start of one recording, but {runs[1][0].job.source} does not follow"
            f" {runs[0][-1].job.source}: describe each run of files with its own start"
        )
    if len(recorders) > 1:
        unrelated = "files from other folders, recorders or tracks, or with no clock time"
        warnings.append(f"--join: {unrelated}, are kept apart.")
    return sorted([*others, *map(_as_job, runs)], key=lambda job: job.name)


def _length(job: Job) -> float | None:
    """None if it is not a recording. If that is a fault, describing it will say so."""
    with suppress(EarwitnessError):
        if job.size and not (is_timeline(job.source) or job.is_skipped):
            return name_and_length(job.source)[1] or 0.0
    return None


def _runs(files: list[_File], warnings: list[str]) -> list[list[_File]]:
    """Each file continues the run that it follows most closely, or else begins one."""
    # A shell lists part10 before part2. Any order but these two was meant by the user.
    by_number = sorted(files, key=_numbered_name)
    is_listing = files in (by_number, sorted(files, key=lambda file: str(file.job.name)))
    runs: list[list[_File]] = []
    lengths = map_reduce(files, lambda file: file.stamp, lambda file: file.seconds)
    # Some recorders stamp every part of a recording with the time of the first. Tracks are equally long.
    split = {stamp for stamp, each in lengths.items() if max(each) - min(each) > 2 * FRAME_SLACK_SECONDS}
    for file in _in_time_order(by_number if is_listing else files):
        gaps = [(_gap(run[-1], file, file.stamp in split, is_listing), run) for run in runs[-MOST_OPEN_RUNS:]]
        if fitting := [each for each in gaps if -CLOCK_SLACK_SECONDS <= each[0] < LONGEST_GAP_SECONDS]:
            gap, run = min(fitting, key=lambda each: abs(each[0]))
            step, clock = run[-1].seconds + gap, run[-1].clock
            if clock and file.stamp:  # It keeps its own offset from UTC.
                clock += timedelta(seconds=step)
                clock = clock.astimezone(file.stamp.tzinfo) if clock.tzinfo else clock
            run.append(replace(file, start=run[-1].start + step, clock=clock))
            continue
        overlapped = [run for gap, run in gaps if gap < 0]
        if others := overlapped or ([] if file.stamp else runs):
            cause = "their times overlap" if overlapped else "it is not the next file"
            warnings.append(f"{file.job.source}: not joined to {others[-1][-1].job.source}, as {cause}.")
        runs.append([file])
    return runs


def _in_time_order(files: list[_File]) -> list[_File]:
    """By clock, and where clocks are equal or absent by time reference. Otherwise the order is kept."""
    firsts = {file.stamp: file for file in reversed(files)}
    return sorted(files, key=lambda file: (file.stamp or 0, _timecode_step(firsts[file.stamp], file) or 0))


def _gap(before: _File, file: _File, is_split: bool, is_listing: bool) -> float:
    """The seconds from the end of `before` to the start of `file`. Infinite if it does not follow."""
    step = _timecode_step(before, file)
    by_timecode = math.inf if step is None else step - before.seconds
    if before.clock and file.stamp and file.stamp != before.stamp:
        by_clock = (file.stamp - before.clock).total_seconds() - before.seconds
        is_unbroken = abs(by_timecode) < FRAME_SLACK_SECONDS and by_clock < SHORTEST_BREAK_SECONDS
        return 0.0 if is_unbroken else by_clock
    if step is not None:
        return by_timecode if step else -math.inf  # equal timecodes are tracks of one take, however short
    earlier, later = _numbered_name(before), _numbered_name(file)
    if file.stamp:
        return 0.0 if is_split and earlier[1::2] != later[1::2] else -math.inf
    return 0.0 if not is_listing or _is_next(earlier, later, before.seconds) else math.inf


def _timecode_step(before: _File, file: _File) -> float | None:
    """The seconds between their time references, by the shorter way round midnight."""
    if not (before.time_reference and file.time_reference):
        return None
    return math.remainder(file.time_reference - before.time_reference, DAY_SECONDS)


def _numbered_name(file: _File) -> list[Any]:
    """Text and numbers in turn: ["take", 10, ""]."""
    pieces = re.split(r"(\d+)", file.job.name.with_suffix("").as_posix().casefold())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def _is_next(earlier: list[Any], later: list[Any], seconds: float) -> bool:
    """Whether a name counts on from that of a file which lasts `seconds`.

    REC2 follows REC1, and so do REC1-0001 and REC1b. So does "02 talk" after "01 intro", and rec_600 after
    ten minutes of rec_0. Names without numbers show no gap, so they are taken in order.
    """
    if len(later) == len(earlier) + 2 and later[:-3] == earlier[:-1]:
        return later[-3].startswith(earlier[-1]) and later[-2] <= 2
    changed = [(old, new) for old, new in zip(earlier, later, strict=False) if old != new]
    if len(earlier) == len(later) == 1 or not changed:
        return len(earlier) == 1
    (old, new), *rest = changed
    if isinstance(old, str):
        lettered = old[:-1] + chr(ord(old[-1]) + 1) if old else "b"
        return earlier[0] == later[0] and not rest and new == lettered
    if seconds > SHORTEST_BREAK_SECONDS and abs(new - old - seconds) <= CLOCK_SLACK_SECONDS:
        return not rest
    return new == old + 1 and all(new in (0, 1, old + 1) for old, new in rest if isinstance(old, int))


def _as_job(run: list[_File]) -> Job:
    jobs = [file.job for file in run]
    if len(jobs) == 1:
        return jobs[0]
    folder, parts = jobs[0].source.absolute().parent, []
    for file in run:
        name = Path(os.path.relpath(file.job.source.absolute(), folder)).as_posix()
        part = Part(source=name, start=round(file.start, 6), end=file.start + file.seconds)
        parts.append(part.updated(recorded_at=file.clock and iso(file.clock), timecode=file.timecode))
    joined = Joined(folder, tuple(parts), max(parts[-1].end, sum(file.seconds for file in run)))
    size = sum(job.size for job in jobs)
    return replace(jobs[0], size=size, optional=False, joined=joined, later_parts=tuple(jobs[1:]))
