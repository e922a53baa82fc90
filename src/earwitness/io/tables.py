"""Delimited text as programs, spreadsheets and people save it, read as rows of named cells."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import islice, zip_longest
from pathlib import Path

from earwitness.errors import EarwitnessError
from earwitness.io.reading import read_text

Columns = Mapping[str, Sequence[str]]
"""Each column's name in the code, and the other names that a header may give it, best first."""
Layouts = Sequence[Sequence[str]]
"""The orders in which the columns of a table with no header may stand."""

SEPARATORS = "\t,;|"
HEADER_WITHIN_LINES = 40
_NONE: Columns = {}
_NUMBER = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", re.IGNORECASE)
_FENCE = re.compile(r" *(```|~~~)[`~]* ?[\w-]*[\s,;]*$")
_PLAIN = re.compile(r"-?\d{1,20}\.\d+")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)")
_UNIT = re.compile(r" ?[(\[]?(s|secs?|seconds|%)[)\]]?$", re.IGNORECASE)
_HEADING_UNIT = re.compile(r"[\s_(\[](s|secs?|seconds|%)[)\]]?$", re.IGNORECASE)
_UNITS_CELL = re.compile(r"[(\[]\D*[)\]]|(?i:s|secs?|seconds)|%|:?-+:?|k?Hz|dB")
# These columns hold whole numbers in any locale, so they are no evidence of a table's decimal mark.
_COUNTERS = ("selection", "channel", "filename")
# A number with its thousands grouped, for each decimal mark.
_GROUPED = {
    ".": re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"),
    ",": re.compile(r"-?[1-9]\d{0,2}(\.\d{3})+(,\d+)?"),
}
_TAB_CELL_WITH_QUOTE = re.compile(
    r'(?<![^\t\n]) *(?:(?P<quoted>"(?:[^"\t]|"")*+"|"(?:[^"\n]|"")*+") *(?![^\t\n])|"[^\t\n]*)'
)


def tidy(text: str) -> str:
    """The text on one line, with single spaces and composed accents."""
    return " ".join(unicodedata.normalize("NFC", text.replace("\0", "")).split())


@lru_cache(maxsize=4096)
def label_key(label: str) -> str:
    """A label or column name without its case, spacing and punctuation, for comparing."""
    plain = unicodedata.normalize("NFKC", label).casefold()
    return re.sub(r"[\s_.,/#'\"()\[\]:*-]+", "", plain) or plain


def commonest_spellings(labels: Iterable[str], key: Callable[[str], str] = label_key) -> dict[str, str]:
    """For each label, the commonest of those that have the same `key`."""
    counts = Counter(labels)
    commonest = {key(label): label for label, _ in reversed(counts.most_common())}
    return {label: commonest[key(label)] for label in counts}


def is_number(cell: str) -> bool:
    """Whether a cell is a number, with or without a unit, or a time such as `1:02.5`."""
    bare = _bare_number(cell)
    return bool(_NUMBER.fullmatch(bare) or _CLOCK.fullmatch(bare))


def _bare_number(cell: str) -> str:
    """The cell without its unit, and without spaces or apostrophes between thousands."""
    return re.sub(r"(?<=\d)[ '](?=\d{3}\b)", "", _UNIT.sub("", unicodedata.normalize("NFKC", cell)))


@dataclass(frozen=True)
class TableRow:
    table: "Table"
    line: int
    cells: dict[str, str]

    def get(self, column: str) -> str:
        return self.cells.get(column, "")

    def fault(self, cause: str) -> EarwitnessError:
        return EarwitnessError(f"{self.table.path}: line {self.line}: {cause}")

    def text(self, column: str) -> str:
        """A cell that must not be empty."""
        if not self.get(column):
            raise self.fault(f"{column} is empty")
        return self.cells[column]

    def number(self, column: str) -> float:
        """A finite number, with a decimal point or comma: also `2.5 s`, `0:01:02.5` or `85%`."""
        written = self.text(column)
        if self.table.separator != ";" and _PLAIN.fullmatch(written):
            return float(written)
        cell = _bare_number(written)
        if clock := _CLOCK.fullmatch(cell):
            return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
        mark = self.table.decimal_mark
        if mark is None and "," in cell:
            raise self.fault(f"the comma in {column} {cell!r} may mark decimals or thousands: use a point")
        if mark and _GROUPED[mark].fullmatch(cell):
            cell = cell.replace("," if mark == "." else ".", "")
        with suppress(ValueError):
            if math.isfinite(value := float(cell.replace(",", "."))):
                return value / 100 if written.endswith("%") else value
        raise self.fault(f"{column} is {written!r}, not a number")


@dataclass(frozen=True)
class Table:
    """Iterating gives the rows that hold data.

    `columns` has our name for each known column, and the heading of any other. `header` is as written, or
    empty. `body` is the file's text with its title and header blanked, so that lines keep their numbers.
    `keeps_quotes` is for Audacity and Raven, which never quote: `"Hi"` is a label with its quotes.
    """

    path: Path
    columns: list[str]
    header: list[str]
    separator: str
    body: str
    keeps_quotes: bool = False

    def __iter__(self) -> Iterator[TableRow]:
        line = 1
        try:
            for cells, last_line in _records(self.body, self.separator, self.keeps_quotes, strict=True):
                named = {name: cell for name, cell in zip(self.columns, cells, strict=False) if name}
                row, line = TableRow(self, line, named), last_line + 1
                if cells == self.header or _holds_no_data(cells):  # Joined tables repeat the header.
                    continue
                if any(cells[len(self.columns) :]):
                    raise row.fault(f"more cells than columns: put quotes round text with {self.separator!r}")
                yield row
        except csv.Error as error:
            raise EarwitnessError(f"{self.path}: line {line}: unbalanced quotes ({error})") from error

    def heading(self, column: str) -> str:
        """What the header calls one of our columns."""
        return dict(zip(self.columns, self.header, strict=False)).get(column, "")

    def lacking(self, needed: str) -> EarwitnessError:
        """The error for a table whose header does not name the `needed` columns."""
        return unknown_table(self.path, ["\t".join(self.header)], needed)

    @cached_property
    def decimal_mark(self) -> str | None:
        """The mark that the table's numbers use, or None if they can all be read both ways."""
        cells = [(name, _bare_number(cell)) for row in islice(self, 2000) for name, cell in row.cells.items()]
        numbers = [(name, cell) for name, cell in cells if _NUMBER.fullmatch(cell)]
        commas = {cell for _, cell in numbers if cell.rfind(",") > cell.rfind(".")}
        points = {cell for _, cell in numbers if cell.rfind(".") > cell.rfind(",")}
        if not commas or (points and self.separator != ";"):
            return "."
        could_be_thousands = self.separator != ";" and all(map(_GROUPED["."].fullmatch, commas))
        if could_be_thousands and any(c.isdigit() for name, c in numbers if name not in _COUNTERS):
            return None
        return "," if all(map(_GROUPED[","].fullmatch, points)) else "."


def read_table(path: Path, required: Columns, optional: Columns = _NONE, headerless: Layouts = ()) -> Table:
    """Open a table whose header names the `required` columns, or that has one of the `headerless` layouts."""
    lines, known = split_lines(read_text(path)), {**required, **optional}
    table = with_header(path, lines, required, known) or without_header(path, lines, headerless, known)
    if table is None:
        raise unknown_table(path, lines, ", ".join(required))
    return table


def split_lines(text: str) -> list[str]:
    """The lines of a table. If it stands in a Markdown code block, all the other lines are left empty."""
    lines = list(io.StringIO(text.replace("\0", ""), newline=None))
    fences = [index for index, line in enumerate(lines) if _FENCE.match(line)]
    # After an odd number of quotes, the block is part of a cell.
    if len(fences) == 2 and not "".join(lines[: fences[0]]).count('"') % 2:
        return ["\n"] * (fences[0] + 1) + lines[fences[0] + 1 : fences[1]]
    return ["\n" if _FENCE.match(line) else line for line in lines] if fences else lines


def with_header(path: Path, lines: list[str], required: Columns, optional: Columns) -> Table | None:
    """The table whose header is the first line that names the `required` columns, in any order."""
    for index, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        splits = {separator: _split(line, separator) for separator in SEPARATORS}
        # A row of data may have a label such as "call, begin, end, song", which is no header.
        with_numbers = [separator for separator, cells in splits.items() if sum(map(is_number, cells)) > 1]
        for separator in with_numbers or SEPARATORS:
            columns = _name_columns(header := splits[separator], {**optional, **required})
            if not set(required) <= set(columns):
                continue
            if twice := [name for name in columns if name and columns.count(name) > 1]:
                raise EarwitnessError(f"{path}: two columns are named {twice[0]!r}")
            # Sorting in a spreadsheet can move rows above the header. Other lines there are a title.
            fits = partial(_fits, layout=columns, numeric=[*required])
            above = [row if fits(_split(row, separator)) else "\n" for row in lines[:index]]
            return Table(path, columns, header, separator, "".join([*above, "\n", *lines[index + 1 :]]))
    return None


def without_header(
    path: Path, lines: list[str], layouts: Layouts, known: Columns, numeric: Sequence[str] = ()
) -> Table | None:
    """The table in the layout that is wide enough and has numbers in its `numeric` columns in the most rows.

    Gives None if the first row is a header after all: it has no number, and either names a `known` column
    or stands where numbers are expected.
    """
    for separator in "\t;, " if layouts else "":
        rows = [[] if _holds_no_data(cells := _split(line, separator)) else cells for line in lines[:1000]]
        data = [cells for cells in rows if _is_data_row(cells, has_times=bool(numeric))]
        if not data:
            continue
        if not any(map(is_number, data[0])) and (numeric or {*_name_columns(data[0], known)} & {*known}):
            continue
        width = max(index + 1 for cells in data for index, cell in enumerate(cells) if cell)
        wide = (tuple(layout) for layout in layouts if width <= len(layout))
        fitting = {layout: sum(_fits(cells, layout, numeric) for cells in data[:20]) for layout in wide}
        if any(fitting.values()):
            first = rows.index(data[0])
            title = next((index for index in range(first) if _names_a_recording(rows[index])), first)
            columns = list(max(fitting, key=fitting.__getitem__))
            return Table(path, columns, [], separator, "\n" * title + "".join(lines[title:]))
    return None


def _fits(cells: list[str], layout: Sequence[str], numeric: Sequence[str]) -> bool:
    return all(is_number(cell) for name, cell in zip_longest(layout, cells, fillvalue="") if name in numeric)


def unknown_table(path: Path, lines: list[str], needed: str) -> EarwitnessError:
    """The error for a table without the `needed` columns. It quotes the line that has the most cells."""
    rows = [_split(line, separator) for line in lines[:HEADER_WITHIN_LINES] for separator in SEPARATORS]
    found = max(([cell for cell in cells if cell] for cells in rows), key=len, default=[])
    if not found:
        return EarwitnessError(f"{path}: the file is empty")
    shown = ", ".join(repr(cell[:40]) for cell in found[:20])
    return EarwitnessError(f"{path}: found the columns {shown}; a header must name {needed}")


def _records(text: str, separator: str, keeps_quotes: bool, strict: bool) -> Iterator[tuple[list[str], int]]:
    """Each record's cells, and the number of its last line."""

    def quote_stray(cell: re.Match[str]) -> str:
        # A spreadsheet quotes a cell for a comma, quote or line break, even in Raven's tables.
        if cell["quoted"] and (not keeps_quotes or re.search(r'[,"\t\n]', cell["quoted"][1:-1])):
            return cell["quoted"]
        return '"' + cell[0].replace('"', '""') + '"'

    if separator == "\t" and '"' in text:
        text = _TAB_CELL_WITH_QUOTE.sub(quote_stray, text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    for cells in reader:
        yield [_clean(cell) for cell in cells], reader.line_num


def _clean(cell: str) -> str:
    """Strip a cell. Spaces inside it stay, because they may be part of a file's name."""
    cell = unicodedata.normalize("NFC", cell).strip().strip("\ufeff\u200b").replace("\n", " ")
    # Tables for spreadsheets, ours too, put a quote before text that looks like a formula.
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def _split(line: str, separator: str) -> list[str]:
    return next(_records(line[:100_000], separator, keeps_quotes=False, strict=False), ([], 0))[0]


def _name_columns(header: list[str], known: Columns) -> list[str]:
    keys = [label_key(_HEADING_UNIT.sub("", unicodedata.normalize("NFKC", cell))) for cell in header]
    columns = list(header)
    for name, others in known.items():
        key = next((key for key in map(label_key, (name, *others)) if key in keys), None)
        columns = [name if own == key else column for own, column in zip(keys, columns, strict=True)]
    return columns


def _is_data_row(cells: list[str], has_times: bool) -> bool:
    """Whether a row has more cells than a title has, or a recording's name and scene without an event."""
    filled = [cell for cell in cells if cell]
    return len(filled) > 2 or (len(filled) == 2 and (not has_times or all(map(is_number, filled))))


def _names_a_recording(cells: list[str]) -> bool:
    """Whether a short row at the top of a table is a recording without events, and not a title."""
    ending = cells and re.search(r"\.[a-z]\w{1,3}$", cells[0], re.IGNORECASE)
    return bool(ending and ": " not in cells[0]) or (len(cells) > 1 and " " not in cells[0])


def _holds_no_data(cells: list[str]) -> bool:
    """Whether a row is empty, or is Audacity's line of frequencies, totals, units or a Markdown rule."""
    first, *rest = [cell for cell in cells if cell] or ["\\"]
    if first == "\\" or (first.lower() in ("total", "totals", "sum") and all(map(is_number, rest))):
        return True
    return all(map(_UNITS_CELL.fullmatch, (first, *rest)))
