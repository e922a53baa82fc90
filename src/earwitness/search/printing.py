"""Matches and tallies as text, CSV and JSON, piece by piece; a tally as a page; a timeline in a notebook."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import fields
from datetime import date, datetime, timedelta
from itertools import islice
from pathlib import Path

from earwitness.formats.write_tables import inert
from earwitness.io.clocks import clock_at, clock_text
from earwitness.io.text import clock, counted, one_line
from earwitness.search.find import Match
from earwitness.search.tally import HOUR, Count, Period, Tally, Total
from earwitness.timeline import Timeline, union
from earwitness.version import __version__

BAR_CELLS = 30
MOST_PLOTS = 6
MOST_PAGE_ROWS = 2000
MOST_CAPTIONS = 12
LANE_STEPS = 1000
_WIDEST_NAME = 40


def as_json(rows: Iterable[Match | Count], kind: type) -> Iterator[str]:
    names, opening = [field.name for field in fields(kind)], "[\n"
    for row in rows:
        yield opening + json.dumps({name: getattr(row, name) for name in names}, ensure_ascii=False)
        opening = ",\n"
    yield "[]\n" if opening == "[\n" else "\n]\n"


def as_csv(rows: Iterable[Match | Count], kind: type) -> Iterator[str]:
    def cell(value: object) -> object:
        value = "; ".join(value) if isinstance(value, tuple) else value
        return inert(value) if isinstance(value, str) else value

    names, line = [field.name for field in fields(kind)], io.StringIO()
    writer = csv.writer(line)
    yield ",".join(names) + "\r\n"
    for row in rows:
        writer.writerow([cell(getattr(row, name)) for name in names])
        yield line.getvalue()
        line.seek(0)
        line.truncate()


def matches_text(matches: list[Match]) -> Iterator[str]:
    width = min(max((len(match.source) for match in matches), default=0), _WIDEST_NAME)
    latest = max((match.end for match in matches), default=0)
    hours, time_width = latest >= HOUR, len(clock(latest, tenths=True))
    for match in matches:
        start, end = (
            clock(time, tenths=True, hours=hours).rjust(time_width) for time in (match.start, match.end)
        )
        when = f"  on {clock_text(datetime.fromisoformat(match.clock))}" if match.clock else ""
        part = f" ({match.part} at {clock(match.part_start or 0, tenths=True)})" if match.part else ""
        said = one_line(match.text + part)
        yield f"{one_line(match.source):{width}}  {start} - {end}{when}  {match.confidence:4.0%}  {said}\n"


def length(seconds: float) -> str:
    """In units, since "2:05" beside an hour of the day would be read as one."""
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
    for name, period in _with_gaps(tally):
        if period is None:
            yield f"\n{name}  not recorded\n"
        else:
            quiet = "" if period.sounds else f", {_quiet(tally)}"
            yield f"\n{one_line(name)}  {length(period.recorded_seconds)} recorded{quiet}\n"
            yield from lines(period, longest)


def tally_html(tally: Tally) -> str:
    hours = [period for period in tally.periods("hour") if period.start]
    days: dict[date, dict[int, Period]] = defaultdict(dict)
    for period in hours:
        assert period.start
        # An hour comes twice where the clocks go back, or the recorders' zones differ.
        cell = days[period.start.date()].setdefault(period.start.hour, Period(""))
        cell.recorded_seconds += period.recorded_seconds
        for label, total in period.sounds.items():
            cell.sounds[label].add(total.events, total.seconds, total.level_dbfs)
    whole = tally.totals()
    peaks: dict[str, float] = {}
    for cell in (cell for day in days.values() for cell in day.values()):
        for label, total in cell.sounds.items():
            peaks[label] = max(peaks.get(label, 0), total.seconds)
    plotted = [label for label, _ in whole.ranked() if label in peaks]
    rows = list(islice(_with_gaps(tally), MOST_PAGE_ROWS + 1))
    return _filled(
        "tally.html",
        tally=tally,
        whole=whole,
        zone=_zone(tally),
        quiet=_quiet(tally),
        days=list(_calendar(days)),
        plots={label: peaks[label] for label in plotted[:MOST_PLOTS]} or ({"": 0} if days else {}),
        unplotted=len(plotted[MOST_PLOTS:]),
        rows=rows[:MOST_PAGE_ROWS],
        is_cut_short=len(rows) > MOST_PAGE_ROWS,
        nothing=Total(),
    )


def timeline_html(timeline: Timeline) -> str:
    """For a notebook: the summary, a lane for each sound, and the captions."""
    lanes: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for event in timeline.events:
        left, right = (
            (time - timeline.start) / (timeline.analysed_seconds or 1) for time in (event.start, event.end)
        )
        lanes[event.label].append((round(left * LANE_STEPS), round(right * LANE_STEPS) + 1))
    began = clock_at(timeline, timeline.start)
    return _filled(
        "notebook.html",
        timeline=timeline,
        began=began and clock_text(began),
        lanes={label: union(spans) for label, spans in lanes.items()},
        steps=LANE_STEPS,
        captions=timeline.captions[:MOST_CAPTIONS],
    )


def _filled(template: str, **values: object) -> str:
    from jinja2 import Environment, StrictUndefined

    pages = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters |= {
        "length_of": length,
        "level": level,
        "counted": counted,
        "one_line": one_line,
        "clock": clock,
    }
    source = (Path(__file__).parents[1] / "web" / "templates" / template).read_text(encoding="utf-8")
    return pages.from_string(source).render(values, version=__version__) + "\n"


def _longest(periods: Iterable[Period]) -> float:
    return max((total.seconds for period in periods for total in period.sounds.values()), default=0)


def _quiet(tally: Tally) -> str:
    return "none heard" if tally.is_filtered else "quiet"


def _zone(tally: Tally) -> str:
    [zone] = tally.zones if len(tally.zones) == 1 else [""]
    return f", times in UTC{zone.removeprefix('+00:00')}" if zone else ""


def _with_gaps(tally: Tally) -> Iterator[tuple[str, Period | None]]:
    """The periods, each with its title, and None for each run of those between that were not recorded."""
    step, form = (
        (timedelta(hours=1), "%Y-%m-%d %H:%M") if tally.by == "hour" else (timedelta(days=1), "%Y-%m-%d")
    )
    due = None
    for period in tally.periods(tally.by):
        if period.start is None:
            yield period.name, period
            continue
        if due and due < period.start:
            # Hours run up to the next that was recorded; days include the last that is named.
            last = period.start if tally.by == "hour" else period.start - step
            yield f"{due:{form}}" + (f" to {last:{form}}" if due + step < period.start else ""), None
        zone = period.name[19 if tally.by == "hour" else 10 :]
        yield f"{period.start:{form}}{zone and ' UTC' + zone}", period
        due = period.start + step


def _calendar(days: dict[date, dict[int, Period]]) -> Iterator[tuple[date, dict[int, Period] | int]]:
    """Each day with its hours. Over a week with no recording is one row, with its number of days."""
    due = None
    for day, hours in sorted(days.items()):
        missing = (day - due).days if due else 0
        if missing > 7:
            yield day, missing
        else:
            yield from ((day - timedelta(days=back), {}) for back in range(missing, 0, -1))
        yield day, hours
        due = day + timedelta(days=1)
