"""Times, counts and users' text, formatted for one line or one field of a table."""

import csv
import io
import re
from collections.abc import Iterable

_BREAKS = re.compile(r"[\t-\r\x1c-\x1f\x85\u2028\u2029]+")
# Controls, changes of writing direction, and what neither UTF-8 nor XML can hold.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def clock(seconds: float, *, tenths: bool = False, hours: bool = False) -> str:
    """2:05, 2:05.3 or 1:02:05. `hours` keeps the hours when they are zero."""
    whole, tenth = divmod(int(seconds * 10 + 0.5) if tenths else int(seconds + 0.5) * 10, 10)
    hour, minute, second = whole // 3600, whole // 60 % 60, whole % 60
    reading = f"{hour}:{minute:02}:{second:02}" if hour or hours else f"{minute}:{second:02}"
    return f"{reading}.{tenth}" if tenths else reading


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def one_line(text: str) -> str:
    """`text` with no tab, line break or control character."""
    return _UNPRINTABLE.sub("\ufffd", _BREAKS.sub(" ", text)).strip()


def milliseconds(start: float, end: float) -> tuple[int, int]:
    """A stretch in whole milliseconds, at least one long: editors and players refuse an empty one."""
    first = round(start * 1000)
    return first, max(round(end * 1000), first + 1)


def tab_field(text: str) -> str:
    """A field for the DCASE scorers, which split on tabs and unquote only what begins with a quote."""
    text = one_line(text)
    return '"' + text.replace('"', '""') + '"' if text.startswith('"') else text


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()
