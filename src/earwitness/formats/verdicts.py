"""The columns in which a person marks each row of a table as right or wrong."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

from earwitness.io.tables import TableRow, tidy

Verdict = Literal["right", "wrong", "unsure", ""]
VerdictColumns = Mapping[str, Mapping[str, Verdict]]
"""For each column of verdicts, what each word in it means."""


def _meaning(verdict: Verdict, words: str) -> dict[str, Verdict]:
    return dict.fromkeys(words.split(), verdict)


# Spreadsheets save TRUE and FALSE in their user's language.
_YES = "yes y true t 1 ✓ ✔ ✅ ja j wahr oui vrai si sí sì sim verdadero vero waar да истина tak prawda"
_NO = "no n false f 0 ✗ ✘ ❌ nope nein falsch non faux falso não nee nej onwaar нет ложь nie fałsz"
# These mean the same under any heading, even under "status" or "notes".
_REJECTIONS = _meaning("wrong", "wrong incorrect invalid reject rejected falsepositive falsealarm")
_JUDGEMENTS: dict[str, Verdict] = {
    **_REJECTIONS,
    **_meaning("wrong", "fp neg negative absent notpresent bad fail false delete discard drop remove"),
    **_meaning("right", "tp pos positive truepositive present correct right ok good valid keep"),
    **_meaning("right", "accept accepted approved confirmed verified pass true"),
    **_meaning("unsure", "? u unk unknown unsure notsure uncertain unclear maybe"),
    **_meaning("", "- na n/a nan none pending todo unchecked unreviewed unverified"),
    "": "",
}
_IS_RIGHT = _JUDGEMENTS | _meaning("right", _YES) | _meaning("wrong", _NO)
_IS_WRONG = _JUDGEMENTS | _meaning("wrong", f"{_YES} x") | _meaning("right", _NO)
# One of these shows that a column holds verdicts, whatever its heading.
_TELLING_WORDS = {"tp", "fp", "ok", "correct", "confirmed", "fail", *_REJECTIONS}
# "Reviewed: no" says that nobody has looked at the row yet.
_IS_REVIEWED = _JUDGEMENTS | _meaning("right", f"{_YES} x") | _meaning("", _NO)
# Each kind of heading, and what the words under it mean. The first that matches applies.
_HEADINGS = {
    r"\b(checked|reviewed|seen|done)\b": _IS_REVIEWED,
    r"\bnot (valid|correct|ok|present)": _IS_WRONG,
    r"\b(verif|valid|correct\b|confirm|accept|approv|keep|include|ok\b|tp\b|true pos|presen[ct])": _IS_RIGHT,
    r"\b(verdict|richtig|korrekt)": _IS_RIGHT,
    r"\b(wrong|incorrect|invalid|reject|false (pos|alarm)|fp\b|delete|exclude|discard|remove)": _IS_WRONG,
}
# These headings have other uses too, so they count only if every cell under them is a verdict.
_POSSIBLE_HEADINGS = {
    r"^(is )?(good|real|true|(ground )?truth|right|agree|match|use|usable|check|review)$": _IS_RIGHT,
    r"^(is )?(bad|false|error|mistake|skip|ignore|omit|drop)$": _IS_WRONG,
}
# Yes and no, or good and bad, under these describe the sound, and do not say whether the row is right.
_PROPERTIES = re.compile(
    r"^(has|in|with) |overlap|clipp|(back|fore)ground|(in|out)door|noisy|quality|snr|synthetic|distant|faint"
    r"|truncat|occlu|juvenile|adult|male|buzz|flight|screen|\b(sex|age|rain|wind)\b"
)
# A heading such as "verified by" or "validation date" may have other things under it than verdicts.
_DETAILS = re.compile(r"\b(by|who|date|time|label|species|class|name|id|channel|notes?|comments?|reason)\b")


def verdict_columns(rows: Sequence[TableRow], columns: Sequence[str]) -> VerdictColumns:
    """Those of the `columns` that hold verdicts, going by their headings or else by their cells."""
    found = {}
    for column in columns:
        heading, words = _spaced(column), _words(rows, column)
        if heading == "confirmed" and "level_dbfs" in columns:
            heading = "reviewed"  # In our own data frames, False means that nobody has confirmed the event.
        headings = _HEADINGS | {kind: each for kind, each in _POSSIBLE_HEADINGS.items() if words <= {*each}}
        meanings = next((headings[kind] for kind in headings if re.search(kind, heading)), None)
        # People also write their initials or the date under "checked".
        is_detail = meanings is _IS_REVIEWED or _DETAILS.search(heading)
        if meanings and (words <= {*meanings} or not is_detail):
            found[column] = meanings
        elif words <= {*_JUDGEMENTS} and words & _TELLING_WORDS and not is_property(column):
            found[column] = _JUDGEMENTS
        elif words & {*_REJECTIONS}:
            found[column] = _REJECTIONS
    return found


def verdict_of(row: TableRow, columns: VerdictColumns) -> Verdict:
    """What was said of a row, or "" if nothing was. Where two columns disagree, the row is unsure."""
    said: set[Verdict] = set()
    for column, meanings in columns.items():
        if (word := _word(row.get(column))) not in meanings and meanings is not _REJECTIONS:
            raise row.fault(f"{column} is {row.get(column)!r}: write yes, no or ?, or name the column notes")
        # Under "reviewed", yes says only that the row was looked at, so another column may still reject it.
        others = (_word(row.get(other)) for other in columns if other != column)
        if meanings is not _IS_REVIEWED or not any(others):
            said.add(meanings.get(word, ""))
    said -= {""}
    return "unsure" if len(said) > 1 else next(iter(said), "")


def check_unexplained(rows: Sequence[TableRow], columns: Sequence[str], notes: list[str]) -> None:
    """Refuse a column of yes and no whose heading does not say what they mean. Ones and zeros get a note."""
    for column in columns:
        if re.search("(?i)note|comment|remark", column) or is_property(column):
            continue
        words = _words(rows, column) - {"?"}
        advice = f"{column!r} may hold verdicts: rename it to valid if it does, or else to notes"
        is_constant = len(rows) > 1 and len({row.get(column) for row in rows}) == 1
        if words == {"0", "1"}:
            notes.append(advice)
        # By themselves, 0 is a number and F may be a sex.
        elif is_yes_or_no(rows, column) and words & {*_NO.split()} and words - {"0", "f"} and not is_constant:
            raise next(row for row in rows if _word(row.get(column)) in _NO.split()).fault(advice)


def corrected_label(row: TableRow) -> str:
    """The label that a person gave in place of the row's own. A dash, "n/a" or "?" is none."""
    cell = row.get("corrected_label")
    return cell and ("" if _word(cell) in ("-", "na", "n/a", "nan", "?", "same") else tidy(cell))


def is_property(heading: str) -> bool:
    return bool(_PROPERTIES.search(_spaced(heading)))


def is_yes_or_no(rows: Sequence[TableRow], column: str) -> bool:
    return set() < _words(rows, column) <= {*_YES.split(), *_NO.split(), "?"}


def _spaced(heading: str) -> str:
    """A heading's words: "isCorrect?" and "is_correct" both give "is correct"."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", heading).lower().strip()


def _words(rows: Sequence[TableRow], column: str) -> set[str]:
    return set(map(_word, {row.get(column) for row in rows})) - {""}


def _word(cell: str) -> str:
    """A cell's verdict, without a remark after it: "No (wind)" gives "no"."""
    return re.sub(r"[,;:(].*|\.0*$|[\s_!\ufe0f]|(?<=\w)-", "", cell.casefold())
