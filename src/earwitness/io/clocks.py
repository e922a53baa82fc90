"""Where a second of a recording lies on the recorder's clock, in a time zone, and in SMPTE timecode.

Times leave this module with a fixed offset. Python compares and subtracts two times of one named zone by
their wall clocks, which is wrong on a night when the clocks change.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from difflib import get_close_matches
from fractions import Fraction
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from timecode import Timecode

from earwitness.errors import UsageError
from earwitness.timeline import Part, Timeline

# A recorder's clock counts whole seconds, so a file that begins this near the end of another follows it.
CLOCK_SLACK_SECONDS = 1.5
# After a longer pause, a file is no evidence of which pass its neighbour lies in.
NEIGHBOUR_SECONDS = 300

_WHOLE_RATES = (24, 25, 30, 48, 50, 60, 96, 100, 120)
_RATES = (*map(Fraction, _WHOLE_RATES), *(Fraction(1000 * whole, 1001) for whole in (24, 30, 48, 60, 120)))
_TIMECODE = re.compile(r"\d\d[:;]\d\d[:;]\d\d[:;.]\d{2,3}")


def parse_timezone(name: object) -> str:
    """The IANA name, from any letter case or from a ZoneInfo."""
    known = {zone.lower(): zone for zone in available_timezones() - {"localtime"}}
    if (typed := str(name).strip().lower().replace(" ", "_")) in known:
        return known[typed]
    cities = [zone for zone in known if zone.endswith(f"/{typed}")]
    similar = cities or get_close_matches(typed, known, 1, 0.8)
    example = known[similar[0]] if similar else "Europe/Berlin or UTC"
    raise UsageError(f"no time zone named {str(name)!r}: give an IANA name, such as {example}")


def in_zone(moment: datetime, zone: str | None) -> datetime:
    """A time with an offset is converted to the zone. One without is taken to be local time there."""
    if not zone:
        return moment
    if not moment.tzinfo:
        moment = _with_fixed_offset(moment.replace(tzinfo=ZoneInfo(zone)))
    return _with_fixed_offset(moment.astimezone(ZoneInfo(zone)))


def comes_twice(moment: datetime, zone: str) -> bool:
    """Whether a time has no offset and lies in the hour that repeats when the zone's clocks go back."""
    offset_at = ZoneInfo(zone).utcoffset
    return not moment.tzinfo and offset_at(moment) > offset_at(moment.replace(fold=1))  # type: ignore[operator]


def settle(files: Sequence[tuple[datetime, float]], zone: str) -> dict[int, datetime]:
    """The starts of one recorder's files in a repeated hour, by index. `files` are clocks and lengths.

    A file goes to the pass in which it lies next to another file without overlapping any.
    It is left out if no other file shows which pass that is.
    """
    twice = [index for index, (clock, _) in enumerate(files) if comes_twice(clock, zone)]
    passes = [(index, fold) for index in twice for fold in (0, 1)]
    starts = {(index, fold): in_zone(files[index][0].replace(fold=fold), zone) for index, fold in passes}
    stamps = {choice: start.timestamp() for choice, start in starts.items()}
    # For each open choice of a file and a pass: the pause to the nearest placed file, negative on overlap.
    pauses = dict.fromkeys(starts, math.inf)

    def pause(choice: tuple[int, int], start: float, seconds: float) -> float:
        return max(stamps[choice] - start - seconds, start - stamps[choice] - files[choice[0]][1])

    def place(start: float, seconds: float) -> None:
        pauses.update({choice: min(least, pause(choice, start, seconds)) for choice, least in pauses.items()})

    def evidence(choice: tuple[int, int]) -> tuple[float, float]:
        """Lower is better. Where the other pass would overlap, this one is right however long its pause."""
        own, other = pauses[choice], pauses[choice[0], 1 - choice[1]]
        if own < -CLOCK_SLACK_SECONDS or (own >= NEIGHBOUR_SECONDS and other >= -CLOCK_SLACK_SECONDS):
            return math.inf, 0
        return min(own, NEIGHBOUR_SECONDS) // CLOCK_SLACK_SECONDS * (own > 0), stamps[choice]

    hours = {stamp // 3600 + step for stamp in stamps.values() for step in (-1, 0, 1)}
    for index, (clock, seconds) in enumerate(files if twice else ()):
        start = in_zone(clock, zone).timestamp()
        if (index, 0) not in starts and hours & {start // 3600, (start + seconds) // 3600}:
            place(start, seconds)
    settled = {}
    while pauses:
        best = min(pauses, key=evidence)
        if evidence(best)[0] == math.inf:
            # No placed file is near. A file late in the first pass may still lead to one early in the second.
            waiting = [index for index, fold in pauses if fold]
            least, best = min(
                (abs(stamps[later, 1] - stamps[index, 0] - files[index][1]), (index, 0))
                for index in waiting
                for later in waiting
            )
            if least >= NEIGHBOUR_SECONDS or len(waiting) == 1:
                break
        index = best[0]
        settled[index] = starts[best]
        del pauses[index, 0], pauses[index, 1]
        place(stamps[best], files[index][1])
    return settled


def _with_fixed_offset(moment: datetime) -> datetime:
    return moment.replace(tzinfo=timezone(moment.utcoffset() or timedelta()), fold=0)


class FrameRate(NamedTuple):
    """An exact frame rate. Drop-frame timecode skips frame numbers to keep up with the clock."""

    exact: Fraction
    drop: bool = False

    @classmethod
    def nearest(cls, rate: float | Fraction, drop: bool = False) -> "FrameRate | None":
        """The standard rate within 1% of `rate`, which is often rounded, as 23.98 is."""
        exact = min(_RATES, key=lambda standard: abs(float(standard - rate)))
        return cls(exact, drop and round(exact) % 30 == 0) if abs(float(rate / exact) - 1) < 0.01 else None

    @property
    def fps(self) -> float:
        """The rate as people write it and a timeline stores it, such as 29.97."""
        return round(float(self.exact), 3)

    @property
    def timebase(self) -> int:
        return round(self.exact)

    def __str__(self) -> str:
        return f"{self.fps:g} fps{' drop-frame' if self.drop else ''}"

    def frames(self, seconds: float | Fraction) -> int:
        return round(seconds * self.exact)

    def timecode(self, frame: int) -> str:
        """The timecode of a frame counted from midnight. It wraps at the next midnight."""
        return str(Timecode(self._counting_rate, frames=frame + 1))

    def frame(self, timecode: str) -> int | None:
        """The frames since midnight, or None if the text is not a timecode."""
        if not _TIMECODE.fullmatch(timecode):
            return None
        return Timecode(self._counting_rate).tc_to_frames(timecode.replace(".", ";")) - 1

    @property
    def _counting_rate(self) -> str:
        """The library counts in drop-frame only at the NTSC rates, and 30 drop-frame counts as 29.97 does."""
        return f"{self.timebase}000/1001" if self.drop else str(self.timebase)


DEFAULT_RATE = FrameRate(Fraction(25))


def parse_frame_rate(rate: str | float) -> FrameRate:
    """Read a rate such as 25, 23.976, 30000/1001 or 29.97ndf. Plain 29.97 and 59.94 are drop-frame."""
    words = str(rate).lower().replace(",", ".")
    found = re.fullmatch(r"\s*(\d{1,6}(?:\.\d+|/[1-9]\d*)?)[ -]*(?:fps)? *(df?|drop|ndf?)?\s*", words)
    if found and (plain := FrameRate.nearest(Fraction(found[1]))):
        drop = found[2].startswith("d") if found[2] else plain.fps in (29.97, 59.94)
        if not drop or plain.timebase % 30 == 0:
            return plain._replace(drop=drop)
    raise UsageError(f"{rate!r} is not a frame rate: give one such as 23.976, 24, 25, 29.97df or 29.97ndf")


def parse_recorded_at(time: str | datetime) -> datetime:
    """Read what a user gave as the start of a recording. A date without a time is refused."""
    if (words := str(time).strip().upper()) == "NOW":
        return datetime.now(UTC).astimezone()
    with suppress(ValueError):
        if len(words) > len("2026-06-01"):
            return datetime.fromisoformat(words)
    example = "2026-06-01T23:59:00, with +02:00 for a time zone"
    raise UsageError(f"{time!r} is not a date and time: give one such as {example}")


def iso(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds")


def clock_at(timeline: Timeline, seconds: float) -> datetime | None:
    """The time of a second of the timeline, by the clock of the file that holds it. None without a clock.

    It is in the timeline's zone, if there is one, and has a fixed offset or none. The offset may change
    during a recording, so ask for each second, and do not add seconds to the result.
    """
    part, clock, origin = _part_at(timeline, seconds), timeline.recorded_at, 0.0
    # If a person has corrected `recorded_at` in the JSON, the parts' clocks are out of date.
    if part and part.recorded_at and timeline.parts[0].recorded_at in (None, clock):
        clock, origin = part.recorded_at, part.start
    try:
        began = in_zone(datetime.fromisoformat(clock or ""), timeline.timezone)
        moment = began + timedelta(seconds=seconds - origin)
        # Clocks change on the hour. The next file's offset shows that they did so during this one.
        following = _part_at(timeline, seconds, ahead=1)
        if began.tzinfo and following and following.recorded_at:
            hour = datetime.fromisoformat(following.recorded_at).replace(minute=0, second=0, microsecond=0)
            moment = moment.astimezone(hour.tzinfo) if hour.tzinfo and began < hour <= moment else moment
        return in_zone(moment, timeline.timezone)
    except (ValueError, OverflowError, KeyError, OSError):  # a time or a zone that was typed wrongly
        return None


def clock_steps(timeline: Timeline) -> list[tuple[float, datetime]]:
    """The second and the time at which each file and each hour begins. The clock runs evenly in between."""
    starts, steps = [part.start for part in timeline.parts] or [0.0], []
    for second, end in zip(starts, [*starts[1:], timeline.duration], strict=True):
        while moment := clock_at(timeline, second):
            steps.append((second, moment))
            second = round(second + 3600 - 60 * moment.minute - moment.second - moment.microsecond / 1e6, 6)
            if second >= end:
                break
    return steps


def clock_text(moment: datetime) -> str:
    """Such as "2026-06-01 23:59:00", followed by " UTC+02:00" where the offset is known."""
    return f"{moment:%Y-%m-%d %H:%M:%S} {moment.tzname() or ''}".rstrip()


def clock_keys(clock: str | None) -> set[str]:
    """Two readings of one file's clock share a key, though one was given a zone or converted to another."""
    if not clock:
        return set()
    moment = datetime.fromisoformat(clock)
    return {clock[:19], str(moment.timestamp() // 1)} if moment.tzinfo else {clock[:19]}


def with_clock(
    timeline: Timeline, recorded_at: str = "", frame_rate: str | float = "", timezone: str = ""
) -> Timeline:
    """The timeline under --recorded-at, --frame-rate and --timezone."""
    if frame_rate:
        timeline = _at_rate(timeline, parse_frame_rate(frame_rate))
    if recorded_at:
        timeline = with_starts(timeline, [recorded_at, *[None] * len(timeline.parts)])
        timeline = timeline.updated(clock_source="--recorded-at")
    timeline = timeline.updated(timezone=(zone := timezone or timeline.timezone))
    if not ((recorded_at or timezone) and timeline.recorded_at and clock_at(timeline, 0)):
        return timeline
    if zone and comes_twice(datetime.fromisoformat(timeline.recorded_at), zone):
        warning = f"Its clock time comes twice that night in {zone}; the first is taken."
        timeline = timeline.updated(warnings=list(dict.fromkeys([*timeline.warnings, warning])))
    clocks = (clock_at(timeline, second) for second in [part.start for part in timeline.parts] or [0])
    return with_starts(timeline, [iso(clock) if clock else None for clock in clocks])


def _at_rate(timeline: Timeline, new: FrameRate) -> Timeline:
    """Each timecode keeps its time of day."""
    old = frame_rate_of(timeline)

    def recounted(timecode: str | None) -> str | None:
        return timecode and new.timecode(new.frames((old.frame(timecode) or 0) / old.exact))

    parts = [part.updated(timecode=recounted(part.timecode)) for part in timeline.parts]
    warnings = [warning for warning in timeline.warnings if "--frame-rate" not in warning]
    timeline = timeline.updated(timecode=recounted(timeline.timecode), parts=parts, warnings=warnings)
    return timeline.updated(frame_rate=new.fps, drop_frame=new.drop)


def with_starts(timeline: Timeline, clocks: Sequence[str | None]) -> Timeline:
    """The timeline with these times for the starts of its files: one for each part, or else just one."""
    parts = [part.updated(recorded_at=clock) for part, clock in zip(timeline.parts, clocks, strict=False)]
    return timeline.updated(recorded_at=clocks[0], parts=parts)


def frame_rate_of(timeline: Timeline) -> FrameRate:
    drop = ";" in timeline.timecode if timeline.timecode else timeline.drop_frame
    return FrameRate.nearest(timeline.frame_rate or 0, drop) or DEFAULT_RATE


def timecode_at(timeline: Timeline, seconds: float) -> str | None:
    """The timecode of a second of the timeline, by the timecode of the file that holds it."""
    part = _part_at(timeline, seconds)
    timecode, origin = (part.timecode, part.start) if part and part.timecode else (timeline.timecode, 0)
    if not timecode or (first := (rate := frame_rate_of(timeline)).frame(timecode)) is None:
        return None
    return rate.timecode(first + rate.frames(max(seconds - origin, 0)))


def part_at(timeline: Timeline, seconds: float) -> tuple[str, float]:
    """The file that holds this second of a joined recording, and the second within that file."""
    part = _part_at(timeline, seconds)
    return (part.source, round(seconds - part.start, 3)) if part else (timeline.source, seconds)


def _part_at(timeline: Timeline, seconds: float, ahead: int = 0) -> Part | None:
    place = bisect_right(timeline.parts, seconds, key=lambda part: part.start) - 1 + ahead
    return timeline.parts[place] if 0 <= place < len(timeline.parts) else None
