"""Times, counts and users' text, formatted for one line or one field of a table."""

import csv
import io
import os
import re
from collections.abc import Iterable

from earwitness.timeline import UNSPACED_LANGUAGES, Utterance, Word

_BREAKS = re.compile(r"[\t-\r\x1c-\x1f\x85\u2028\u2029]+")
# Controls, changes of writing direction, and what neither UTF-8 nor XML can hold.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def clock(seconds: float, *, tenths: bool = False, hours: bool = False) -> str:
    """2:05, 2:05.3 or 1:02:05. `hours` keeps the hours when they are zero."""
    whole, tenth = divmod(int(seconds * 10 + 0.5) if tenths else int(seconds + 0.5) * 10, 10)
    hour, minute, second = whole // 3600, whole // 60 % 60, whole % 60
    reading = f"{hour}:{minute:02}:{second:02}" if hour or hours else f"{minute}:{second:02}"
    return f"{reading}.{tenth}" if tenths else reading


def exact_clock(time_ms: int) -> str:
    """Such as 0:02:05.300."""
    return f"{clock(time_ms // 1000, hours=True)}.{time_ms % 1000:03}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def one_line(text: str) -> str:
    """`text` with no tab, line break or control character."""
    return _UNPRINTABLE.sub("\ufffd", _BREAKS.sub(" ", text)).strip()


def readable(name: str) -> str:
    """A file's name with U+FFFD in place of the bytes that are not UTF-8."""
    return os.fsencode(name).decode(errors="replace")


def milliseconds(start: float, end: float) -> tuple[int, int]:
    """A stretch in whole milliseconds, at least one long: editors and players refuse an empty one."""
    first = round(start * 1000)
    return first, max(round(end * 1000), first + 1)


def as_corrected(utterance: Utterance) -> Utterance:
    """The utterance with words that match its text, since a person corrects only the text."""
    words, pattern = utterance.words, r"\S\W*" if utterance.language in UNSPACED_LANGUAGES else r"\S+"
    texts = re.findall(pattern, utterance.text)
    if "".join(utterance.text.split()) == "".join("".join(word.text for word in words).split()):
        return utterance
    if len(texts) != len(words):
        step = utterance.seconds / max(len(texts), 1)
        starts = [utterance.start + step * place for place in range(len(texts))]
        words = [Word(start=round(start, 3), end=round(start + step, 3), text="") for start in starts]
    return utterance.updated(words=[word.updated(text=text) for word, text in zip(words, texts, strict=True)])


def tab_field(text: str) -> str:
    """A field for the DCASE scorers, which split on tabs and unquote only what begins with a quote."""
    text = one_line(text)
    return '"' + text.replace('"', '""') + '"' if text.startswith('"') else text


def csv_text(rows: Iterable[Iterable[object]], dialect: str = "excel") -> str:
    csv.writer(text := io.StringIO(), dialect).writerows(rows)
    return text.getvalue()
