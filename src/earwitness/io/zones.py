"""Time zones: reading a clock in one, and telling apart the two passes of an hour that comes twice.

Times leave this module with a fixed offset. Python compares and subtracts two times of one named zone by
their wall clocks, which is wrong on a night when the clocks change.
"""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from difflib import get_close_matches
from zoneinfo import ZoneInfo, available_timezones

from earwitness.errors import UsageError

# A recorder's clock counts whole seconds, so a file that begins this near the end of another follows it.
CLOCK_SLACK_SECONDS = 1.5
# After a longer pause, a file is no evidence of which pass its neighbour lies in.
NEIGHBOUR_SECONDS = 300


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
    starts = {
        (index, fold): in_zone(files[index][0].replace(fold=fold), zone) for index in twice for fold in (0, 1)
    }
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
