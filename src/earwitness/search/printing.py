"""Matches and tallies as text, CSV and JSON, in pieces that can be printed as they come, or as a page."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import fields
from datetime import date, datetime, timedelta
from itertools import chain, islice

from more_itertools import chunked

from earwitness.formats.write_tables import spreadsheet_text
from earwitness.io.clocks import clock_text
from earwitness.io.text import clock, counted, one_line
from earwitness.search.find import Match
from earwitness.search.tally import HOUR, Count, Period, Tally
from earwitness.timeline import UNIDENTIFIED

BAR_CELLS = 30
MOST_PLOTS = 6
MOST_PAGE_ROWS = 2000
_WIDEST_NAME = 40


def as_json(rows: Iterable[Match | Count], kind: type) -> Iterator[str]:
    names, opening = [field.name for field in fields(kind)], "[\n"
    for row in rows:
        yield opening + json.dumps({name: getattr(row, name) for name in names}, ensure_ascii=False)
        opening = ",\n"
    yield "[]\n" if opening == "[\n" else "\n]\n"


def as_csv(rows: Iterable[Match | Count], kind: type) -> Iterator[str]:
    names = [field.name for field in fields(kind)]
    values = ([getattr(row, name) for name in names] for row in rows)
    cells = (["; ".join(value) if isinstance(value, tuple) else value for value in row] for row in values)
    return map(spreadsheet_text, chunked(chain([names], cells), 1000))


TABLES = {"csv": as_csv, "json": as_json}


def matches_text(matches: list[Match]) -> Iterator[str]:
    width = min(max((len(match.source) for match in matches), default=0), _WIDEST_NAME)
    latest = max((match.end for match in matches), default=0)
    hours, columns = latest >= HOUR, len(clock(latest, tenths=True))
    for match in matches:
        start, end = (clock(at, tenths=True, hours=hours).rjust(columns) for at in (match.start, match.end))
        when = f"  on {clock_text(datetime.fromisoformat(match.clock))}" if match.clock else ""
        part = f" ({match.part} at {clock(match.part_start or 0, tenths=True)})" if match.part else ""
        said = one_line(match.text + part)
        percent = "" if UNIDENTIFIED in match.labels else f"{match.confidence:.0%}"
        yield f"{one_line(match.source):{width}}  {start} - {end}{when}  {percent:>4}  {said}\n"


def length(seconds: float) -> str:
    """A duration with its units, since "2:05" beside clock times would be read as a time of day."""
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    minutes, second = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {second:02} s" if second else f"{minutes} min"
    hours, minute = divmod(round(seconds / 60), 60)
    return f"{hours:,} h {minute:02} min" if minute else f"{hours:,} h"


def level(dbfs: float | None) -> str:
    return "" if dbfs is None else f"{dbfs:.0f} dBFS"


def tally_text(tally: Tally) -> Iterator[str]:
    whole = tally.totals()
    width = max((len(one_line(label)) for label in whole.sounds), default=0)

    def lines(period: Period, longest: float) -> Iterator[str]:
        for label, total in period.ranked():
            bar = "█" * max(round(BAR_CELLS * total.seconds / (longest or 1)), 1)
            figures = f"{counted(total.events, 'event'):>12}  {length(total.seconds):>11}"
            figures += f"  {level(total.level_dbfs):>9}"
            yield f"  {one_line(label):{width}}  {figures}  {bar}\n"

    recorded = f"{length(whole.recorded_seconds)} recorded{_zone(tally)}"
    yield f"{counted(tally.recordings, 'recording')}, {recorded}\n"
    yield from lines(whole, _longest([whole]))
    longest = _longest(tally.periods(tally.by))
    for name, period in _with_gaps(tally, tally.by):
        if period is None:
            yield f"\n{name}  not recorded\n"
        else:
            quiet = "" if period.sounds else f", {_quiet(tally)}"
            yield f"\n{one_line(name)}  {length(period.recorded_seconds)} recorded{quiet}\n"
            yield from lines(period, longest)


def tally_html(tally: Tally, template: str = "tally.html", **values: object) -> str:
    """The app passes a `template` that extends the page, and the `values` that it needs."""
    from earwitness.web.pages import page

    cells, whole = list(tally.clock_periods("wall hour")), tally.totals()
    days: dict[date, dict[int, Period]] = defaultdict(dict)
    for cell, start in ((cell, cell.start) for cell in cells if cell.start):
        days[start.date()][start.hour] = cell
    heard = ((label, [cell for cell in cells if label in cell.sounds]) for label, _ in whole.ranked())
    busiest = {label: max(some, key=lambda cell: cell.sounds[label].seconds) for label, some in heard if some}
    rows = list(_with_gaps(tally, tally.by))
    return page(
        template,
        tally=tally,
        whole=whole,
        zone=_zone(tally),
        quiet=_quiet(tally),
        days=list(_calendar(days)),
        plots=dict(islice(busiest.items(), MOST_PLOTS)) or ({"": None} if days else {}),
        unrecorded=[name for name, period in _with_gaps(tally, "hour") if not period],
        rows=rows[:MOST_PAGE_ROWS],
        is_cut_short=len(rows) > MOST_PAGE_ROWS,
        length=length,
        level=level,
        **values,
    )


def _longest(periods: Iterable[Period]) -> float:
    return max((total.seconds for period in periods for total in period.sounds.values()), default=0)


def _quiet(tally: Tally) -> str:
    return "none heard" if tally.is_filtered else "quiet"


def _zone(tally: Tally) -> str:
    [zone] = tally.zones if len(tally.zones) == 1 else [""]
    name = tally.timezone or (zone and f"UTC{zone.removeprefix('+00:00')}")
    return name and f", times in {name}"


def _with_gaps(tally: Tally, by: str) -> Iterator[tuple[str, Period | None]]:
    """Each period with its title. A gap that was not recorded has a title and None."""
    step, form = (timedelta(hours=1), "%Y-%m-%d %H:%M") if by == "hour" else (timedelta(days=1), "%Y-%m-%d")
    form += " %Z" * (len(tally.zones) > 1)  # a single offset is in the heading
    due = None
    for period in tally.periods(by):
        if (start := period.start) is None:
            yield period.name, period
            continue
        if due and bool(due.tzinfo) == bool(start.tzinfo) and due < start:
            # A gap of hours ends where the next recorded hour begins. A gap of days includes its last day.
            ends = [due, start if by == "hour" else start - step] if due + step < start else [due]
            yield " to ".join(f"{end:{form}}".rstrip() for end in ends), None
        yield f"{start:{form}}".rstrip(), period
        due = start + step


def _calendar(days: dict[date, dict[int, Period]]) -> Iterator[tuple[date, dict[int, Period] | int]]:
    """Each day with its hours. A gap of more than a week is one row, with its number of days."""
    due = None
    for day, hours in sorted(days.items()):
        if (missing := (day - due).days if due else 0) > 7:
            yield day, missing
        else:
            yield from ((day - timedelta(days=back), {}) for back in range(missing, 0, -1))
        yield day, hours
        due = day + timedelta(days=1)
