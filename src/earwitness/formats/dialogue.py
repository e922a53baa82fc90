"""SRT and WebVTT files: reading a dialogue's cues so that nothing in them changes, and writing cues.

pysubs2 is not used, because it drops a cue's position, takes WebVTT's identifiers and notes for words,
and loses a last line that is a number.
"""

import html
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from earwitness.errors import EarwitnessError
from earwitness.io.reading import read_decoded
from earwitness.io.text import exact_clock

_STAMP = r"(?:(\d{1,4}):)?(\d\d?):(\d\d?)(?:(?:[,.]|:(?=\d{3}))(\d+))?"
_TIMING = re.compile(rf"\s*{_STAMP}\s*-+ ?>\s*{_STAMP}(\s.*|)")
_LIKE_TIMING = re.compile(r"\s*-?\d+:\d+[^\d\s]\S*\s*-+>")
_VTT_COMMENT = re.compile(r"NOTE(\s|$)|(STYLE|REGION)\n")
# The tags that both formats have. In WebVTT they may carry classes, as in <i.thought>.
_SHARED_TAG = re.compile(r"<(/?[biu])(?:\.[^\s<>]*)?>", re.I)
_TAG = {
    "srt": re.compile(r"<(/?)([bius]|font)(?:(?<=font)\s[^<>]*)?>|\{\\[^}]*\}", re.I),
    "vtt": re.compile(r"<(/?)([biucv]|lang|ruby|rt|font)(?:[.\s][^<>]*)?>|<\d[\d:.]+>", re.I),
}
# SubRip has no escapes. An invisible word joiner keeps a player from reading a tag, and since
# players hide whatever stands in braces, those become their full-width forms.
_SRT_ESCAPES = str.maketrans({"<": "<\u2060", "\\": "\\\u2060", "{": "\uff5b", "}": "\uff5d"})
_MENDED_CUE_MS, _LONGEST_SWAPPED_MS = 2000, 7000


@dataclass
class Cue:
    """Times are in milliseconds. `lines` hold their format's markup, and `settings` follow the times.

    `comments` are the NOTE blocks that follow the cue in a WebVTT file.
    """

    start: int
    end: int
    lines: list[str]
    settings: str = ""
    identifier: str = ""
    comments: list[str] = field(default_factory=list)

    @property
    def is_at_top(self) -> bool:
        high_line = re.search(r"\bline:([0-3]|[12]?\d(\.\d+)?%)(?![\d.%])", self.settings)
        return bool(high_line or re.search(r"\{\\an[789]", "".join(self.lines)))

    def add_lines(self, lines: list[str], format: str) -> None:
        """Tags that are still open are closed first, so that the new lines get no voice or italics."""
        still_open: list[str] = []
        for closes, name in _TAG[format].findall("".join(self.lines).lower()):
            if closes and name in still_open:
                still_open.remove(name)
            elif name and not closes:
                still_open.insert(0, name)
        closing = "".join(f"</{name}>" for name in still_open)
        self.lines = [*self.lines[:-1], *(line + closing for line in self.lines[-1:]), *lines]


@dataclass(frozen=True)
class Dialogue:
    """`header` is all that precedes a WebVTT file's cues, such as styles. `notes` are for the user."""

    format: str
    cues: list[Cue]
    header: str = "WEBVTT"
    notes: list[str] = field(default_factory=list)

    def cues_as(self, format: str) -> list[Cue]:
        """Italics, bold, underlining and top placement carry over between formats; colours do not."""
        if format == self.format:
            return [replace(cue) for cue in self.cues]
        texts = ([_converted(line, self.format, format) for line in cue.lines] for cue in self.cues)
        pairs = zip(self.cues, texts, strict=True)
        return [new_cue(cue.start, cue.end, lines, format, cue.is_at_top) for cue, lines in pairs]


def new_cue(start: int, end: int, lines: list[str], format: str, at_top: bool = False) -> Cue:
    """`lines` are already escaped. SRT puts a cue at the top with a prefix, and WebVTT with a setting."""
    lines = [line for line in lines if line.strip()]
    if at_top and format == "srt" and lines:
        lines[0] = r"{\an8}" + lines[0]
    return Cue(start, end, lines, "line:0" if at_top and format == "vtt" else "")


def read_dialogue(path: Path, encoding: str | None = None) -> Dialogue:
    """The contents decide which format it is, whatever the file's ending."""
    text, notes = read_decoded(path, encoding, is_dialogue=True)
    lines = re.split(r"\r*\n|\r", re.sub("[\ufeff\0\x1a]", "", text))
    timings = {}
    for index, line in enumerate(lines):
        if found := _TIMING.fullmatch(line):
            timings[index] = found.groups("0")
        elif _LIKE_TIMING.match(line):
            raise EarwitnessError(f"{path}: line {index + 1}: not times like 00:01:02,500 --> 00:01:04,000")
    if not timings:
        raise EarwitnessError(f"{path}: holds no SRT or WebVTT cues: save the dialogue as one of those")
    opening = lines[: min(timings)]
    is_vtt = "".join(opening).lstrip().upper().startswith("WEBVTT")
    identifier = _take_identifier(opening, is_vtt, "1")
    cues: list[Cue] = []
    for (index, timing), following in zip(timings.items(), [*timings, None][1:], strict=True):
        cue = Cue(_milliseconds(*timing[:4]), _milliseconds(*timing[4:8]), [], timing[8].strip(), identifier)
        below = lines[index + 1 : following]
        if following:
            expected = str(int(identifier) + 1) if identifier.isdecimal() else ""
            identifier = _take_identifier(below, is_vtt, expected)
        # A blank line should end a cue, but the words that people leave after one must not be lost.
        for place, block in enumerate(re.split(r"\n\s*\n", "\n".join(["", *below]))):
            if is_vtt and place and _VTT_COMMENT.match(block):
                cue.comments.append(block.rstrip())
            else:
                cue.lines += filter(None, map(str.rstrip, block.split("\n")))
        if cue.end < cue.start:
            is_swapped = cue.end >= max(cues[-1].end if cues else 0, cue.start - _LONGEST_SWAPPED_MS)
            cue.start, cue.end = sorted((cue.start, cue.end if is_swapped else cue.start + _MENDED_CUE_MS))
            notes.append(f"line {index + 1}: the cue ends before it begins, so it gets {_times(cue, 'srt')}")
        cues.append(cue)
    header = "WEBVTT" + ("\n".join(opening).strip()[len("WEBVTT") :] if is_vtt else "")
    return Dialogue("vtt" if is_vtt else "srt", cues, header, [f"{path}: {note}" for note in notes])


def _take_identifier(above: list[str], is_vtt: bool, expected: str) -> str:
    """Remove a cue's number or name from the end of the lines `above` its times, and return it.

    A last line that may be a word of the cue before, such as "1984", stays.
    """
    filled = [index for index, line in enumerate(above) if line.strip()]
    if not filled:
        return ""
    name = above[last := filled[-1]].strip()
    is_apart = last == len(above) - 1 and (last == 0 or not above[last - 1].strip())
    if name == expected or (is_apart and (name.isdecimal() or (is_vtt and len(filled) > 1))):
        del above[last:]
        return name
    return ""


def _milliseconds(hours: str, minutes: str, seconds: str, fraction: str) -> int:
    return 1000 * (3600 * int(hours) + 60 * int(minutes) + int(seconds)) + round(1000 * float(f".{fraction}"))


def escaped(text: str, format: str) -> str:
    return text.translate(_SRT_ESCAPES) if format == "srt" else html.escape(text, quote=False)


def shown(line: str, format: str) -> str:
    """A line as a viewer reads it, without its markup."""
    text = _TAG[format].sub("", line)
    return html.unescape(text) if format == "vtt" else text.replace("\u2060", "")


def _converted(line: str, source: str, target: str) -> str:
    pieces = enumerate(_SHARED_TAG.split(line))
    return "".join(
        f"<{piece.lower()}>" if at % 2 else escaped(shown(piece, source), target) for at, piece in pieces
    )


def compose(cues: Iterable[Cue], format: str, header: str = "WEBVTT") -> str:
    blocks = [header] if format == "vtt" else []
    for number, cue in enumerate(cues, 1):
        name = str(number) if format == "srt" else cue.identifier
        timing = f"{_times(cue, format)} {cue.settings}".rstrip()
        blocks += ["\n".join(filter(None, [name, timing, *cue.lines])), *cue.comments]
    return "".join(f"{block}\n\n" for block in blocks)


def _times(cue: Cue, format: str) -> str:
    times = " --> ".join(exact_clock(time).zfill(len("00:00:00.000")) for time in (cue.start, cue.end))
    return times.replace(".", ",") if format == "srt" else times
