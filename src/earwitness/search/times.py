"""The times in a query, such as "after midnight", "between 11 pm and 6:30" and "on 2 June"."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import product

from earwitness.errors import UsageError

DAY = 24 * 60
DAWN, DUSK = 6 * 60, 18 * 60  # where "after midnight" ends, and "before midnight" begins
MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_PERIODS = {"morning": (6, 12), "afternoon": (12, 18), "evening": (18, 22), "night": (22, 6), "day": (6, 18)}
# One of these that is left over was not understood.
TIME_WORDS = "|".join([*MONTHS, *WEEKDAYS, *_PERIODS]) + (
    "|am|pm|noon|midday|midnight|dawn|dusk|sunrise|sunset|today|tonight|yesterday|tomorrow|overnight|daytime"
    "|nighttime|early|late|last|ago|since|until|till|second|minute|hour|week|weekend|month|year"
)

_CLOCK = (
    r"(?:midnight|noon|midday|\d\d?(?:[:.]\d\d)?(?: ?o.?clock)?"
    r"(?: ?[ap]\.?m\b\.?| in the (?:morning|afternoon|evening)| at night)?)"
    r"(?![\w:.-]| (?:s|secs?|seconds?|mins?|minutes?|h|hours?|days?|times)\b)"
)
_HOURS = re.compile(
    rf"\b(?:(?:between|from|after) (?P<first>{_CLOCK}) (?:and|to|until|till|(?:and |but )?before)"
    rf" (?P<last>{_CLOCK})|(?P<word>after|since|from|past|before|until|till|at|around) (?P<one>{_CLOCK})"
    rf"|(?:at |(?:in|during) the |over|(?P<recent>last|this) )(?P<period>{'|'.join(_PERIODS)})(?: ?time)?\b)"
)
_MONTH = rf"(?P<month>{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in MONTHS)}|sept)\b\.?"
_DAY = r"(?:the )?(?P<day>\d\d?)(?:st|nd|rd|th)?\b(?!:| ?[ap]\.?m\b)"
_YEAR = r"(?:,? (?P<year>\d{4})\b)?"
_DATES = [
    re.compile(rf"\b(?P<word>(?:on|in|after|before|since|from|until|between) )?{pattern}")
    for pattern in (
        r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)\b",
        rf"{_DAY} (?:of )?{_MONTH}{_YEAR}",
        rf"{_MONTH} {_DAY}{_YEAR}",
        rf"(?<=in ){_MONTH}{_YEAR}",
        rf"(?P<weekday>{'|'.join(WEEKDAYS)})s?\b",
        r"(?P<recent>today|yesterday)\b",
    )
]


@dataclass(frozen=True)
class When:
    """Each day from minute `start` to minute `end`, which may lie in the next day.

    The other fields, where they are set, choose the days on which those hours begin.
    """

    start: int = 0
    end: int = DAY
    year: int | None = None
    month: int | None = None
    day: int | None = None
    weekday: int | None = None

    def holds(self, first: datetime, last: datetime) -> bool:
        """Whether any of the stretch lies in these hours, by its own wall clock."""
        first, last = first.replace(tzinfo=None), last.replace(tzinfo=None)
        for ordinal in range(max(first.toordinal() - 1, 1), max(first, last).toordinal() + 1):
            midnight = datetime.combine(day := date.fromordinal(ordinal), time())
            opens, closes = (midnight + timedelta(minutes=minute) for minute in (self.start, self.end))
            asked = {"year": self.year, "month": self.month, "day": self.day}
            is_day = all(number in (None, getattr(day, name)) for name, number in asked.items())
            is_day &= self.weekday in (None, day.weekday())
            if is_day and first < closes and (opens < last or opens <= first):
                return True
        return False

    def __str__(self) -> str:
        start, end = (f"{minute // 60 % 24:02}:{minute % 60:02}" for minute in (self.start, self.end))
        end = "24:00" if self.end == DAY else end
        hours = f"from {start} to {end}" if (self.start, self.end) != (0, DAY) else ""
        weekday = self.weekday is not None and WEEKDAYS[self.weekday]
        names = [weekday, self.day, self.month and MONTHS[self.month - 1], self.year]
        days = " ".join(str(name).capitalize() for name in names if name)
        word = "in" if self.day is self.weekday is None else "on"
        return ", ".join(filter(None, [hours, days and f"{'beginning ' * (self.end > DAY)}{word} {days}"]))


def take_time(text: str) -> tuple[str, When | None]:
    """The query without its hours and its date, and those. `text` is in lower case."""
    fields: dict[str, int] = {}
    text = re.sub(r"(?<=[\dm]) ?[-\u2013] ?(?=\d\d?(:\d\d| ?[ap]m))", " to ", text)
    text = re.sub(rf"\b({'|'.join(WEEKDAYS)}|yesterday) (?={'|'.join(_PERIODS)})", r"\1 in the ", text)
    for pattern in (*_DATES, _HOURS, _HOURS):
        if not (found := pattern.search(text)):
            continue
        before = text[: found.start()]
        if re.search(r"(\b(not|no|never|except|without|or)|n't) $", before):
            raise UsageError(f'"{before.split()[-1]} {found[0]}": give one stretch of time to search')
        new = _hours(found) if pattern is _HOURS else _date(found)
        if fields.keys() & new.keys():
            raise UsageError('a query takes one day and one stretch of hours, as "between 11 pm and 6:30"')
        fields |= new
        text = f"{re.sub(r'(^|(?<= ))(in|on|but) $', '', before)} {text[found.end() :]}"
        text = " ".join(text.split())
    return text, When(**fields) if fields else None


def _date(found: re.Match[str]) -> dict[str, int]:
    given = {name: words for name, words in found.groupdict().items() if words}
    if given.pop("word", "on ") not in ("on ", "in "):
        raise UsageError(f'"{found[0]}" cannot be read: a query takes one day, as in "on 2 June"')
    if "recent" in given:
        return _days_ago(given["recent"] == "yesterday")
    if "weekday" in given:
        return {"weekday": WEEKDAYS.index(given["weekday"])}
    months = [name[:3] for name in MONTHS]
    fields = {key: int(text) if text.isdigit() else months.index(text[:3]) + 1 for key, text in given.items()}
    with suppress(ValueError):
        date(**{"year": 2000, "day": 1} | fields)
        return fields
    raise UsageError(f'"{found[0]}" is not a date')


def _days_ago(days: int) -> dict[str, int]:
    day = date.today() - timedelta(days)
    return {"year": day.year, "month": day.month, "day": day.day}


def _hours(found: re.Match[str]) -> dict[str, int]:
    days = _days_ago(found["recent"] == "last") if found["recent"] else {}
    if found["period"]:
        start, end = (60 * hour for hour in _PERIODS[found["period"]])
    elif found["first"]:  # of the readings of "between 9 and 11 pm", the shortest
        readings = 1 if re.search(r"(?<![\d:.])(0\d?|1[3-9]|2\d)\b", found[0]) else 2  # "between 6 and 22"
        pairs = product(_minutes(found["first"])[:readings], _minutes(found["last"])[:readings])
        start, end = min(pairs, key=lambda pair: (pair[1] - pair[0]) % DAY or DAY)
    else:
        minute = _minutes(found["one"])[0]
        if found["word"] in ("before", "until", "till"):
            start, end = DUSK if minute < 4 * 60 else 0, minute
        elif found["word"] in ("at", "around"):
            margin = 30 if found["word"] != "at" or found["one"].isalpha() else 0
            length = 1 if re.search(r"\d[:.]\d", found["one"]) else 60
            start, end = minute - margin, minute + (margin or length)
        else:
            start, end = minute, DAY if DAWN <= minute < DUSK else DAWN
    start %= DAY
    return days | {"start": start, "end": start + ((end - start) % DAY or DAY)}


def _minutes(words: str) -> list[int]:
    """The minutes of the day that a time may mean. Without am or pm, the 24-hour reading comes first."""
    if words.isalpha():
        return [0 if words == "midnight" else DAY // 2]
    hour, minute, *_ = map(int, [*re.findall(r"\d+", words), 0])
    is_am = re.search(r"a\.?m|morning", words) or ("night" in words and hour % 12 < 6)
    is_pm = not is_am and re.search(r"p\.?m|afternoon|evening|night", words)
    if minute > 59 or 60 * hour + minute > DAY or (is_am and hour > 12):
        raise UsageError(f'"{words}" is not a time of day')
    if is_am or is_pm:
        return [60 * (hour % 12 + 12 * bool(is_pm)) + minute]
    return [(60 * each + minute) % DAY for each in (hour, hour + 12)]
