"""SRT and WebVTT files: reading a dialogue's cues so that nothing in them changes, and writing cues.

pysubs2 is no help: it drops a cue's position, takes WebVTT's identifiers and notes for words, and loses
a last line that is a number.
"""

import html
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from earwitness.errors import EarwitnessError
from earwitness.io.reading import read_decoded

_STAMP = r"(?:(\d{1,4}):)?(\d\d?):(\d\d?)(?:(?:[,.]|:(?=\d{3}))(\d+))?"
_TIMING = re.compile(rf"\s*{_STAMP}\s*-+ ?>\s*{_STAMP}(\s.*|)")
_LIKE_TIMING = re.compile(r"\s*-?\d+:\d\S*\s*-+>")
_SHARED_TAG = re.compile(r"(</?[biu]>)", re.I)
_SRT_TAG = re.compile(r"</?(?:font\b[^>]*|s)>|\{\\[^}]*\}", re.I)
# SubRip has no escapes. An invisible word joiner keeps a player from reading a tag, and since
# players hide whatever stands in braces, those become their full-width twins.
_SRT_ESCAPES = str.maketrans({"<": "<\u2060", "\\": "\\\u2060", "{": "\uff5b", "}": "\uff5d"})
_TOP = {"srt": r"{\an8}", "vtt": "line:0"}


@dataclass
class Cue:
    """Times are in milliseconds. `lines` hold their format's markup; `settings` follow the times."""

    start: int
    end: int
    lines: list[str]
    settings: str = ""
    identifier: str = ""


@dataclass(frozen=True)
class Dialogue:
    """`header` is all that precedes a WebVTT file's cues: its styles and regions."""

    format: str
    cues: list[Cue]
    header: str = "WEBVTT"

    def cues_as(self, format: str) -> list[Cue]:
        if format == self.format:
            return [replace(cue, lines=list(cue.lines)) for cue in self.cues]
        return [_to_srt(cue) if format == "srt" else _to_vtt(cue) for cue in self.cues]


def read_dialogue(path: Path, encoding: str | None = None) -> Dialogue:
    """The contents say which format it is, whatever the file's ending."""
    lines = re.split(
        r"\r*\n|\r",
        read_decoded(path, encoding, is_dialogue=True).text.replace("\ufeff", "").rstrip("\0\x1a"),
    )
    timings = [(number, found) for number, line in enumerate(lines) if (found := _TIMING.fullmatch(line))]
    for number, line in enumerate(lines, 1):
        if _LIKE_TIMING.match(line) and not _TIMING.fullmatch(line):
            raise EarwitnessError(f"{path}: line {number}: not times such as 00:01:02,500 --> 00:01:04,000")
    opening = "\n".join(lines[: timings[0][0]] if timings else lines).lstrip()
    is_vtt = opening.startswith("WEBVTT")
    if not timings:
        raise EarwitnessError(f"{path}: holds no SRT or WebVTT cues: save the dialogue as one of those")
    is_numbered = opening.strip().rpartition("\n")[2].strip().isdigit()
    cues = []
    for index, (number, found) in enumerate(timings):
        is_last = index + 1 == len(timings)
        below = lines[number + 1 : None if is_last else timings[index + 1][0]]
        cue = Cue(_milliseconds(*found.groups("0")[:4]), _milliseconds(*found.groups("0")[4:8]), [])
        if cue.end < cue.start:
            raise EarwitnessError(f"{path}: line {number + 1}: the cue ends before it begins")
        cue.settings = found[9].strip()
        if is_vtt:
            below = below[: [*below, ""].index("")]
            cue.identifier = lines[number - 1] if number > 1 and not lines[number - 2] else ""
        cue.lines = [line for line in below if line.strip()]
        if is_numbered and not (is_vtt or is_last) and cue.lines and cue.lines[-1].strip().isdigit():
            cue.lines.pop()
        cues.append(cue)
    if not is_vtt:
        return Dialogue("srt", cues)
    return Dialogue("vtt", cues, opening.removesuffix(cues[0].identifier).strip())


def _milliseconds(hours: str, minutes: str, seconds: str, fraction: str) -> int:
    return 1000 * (3600 * int(hours) + 60 * int(minutes) + int(seconds)) + round(1000 * float(f".{fraction}"))


def escaped(text: str, format: str) -> str:
    return text.translate(_SRT_ESCAPES) if format == "srt" else html.escape(text, quote=False)


def shown(line: str, format: str) -> str:
    """What a viewer reads."""
    if format == "vtt":
        return html.unescape(re.sub(r"<[^>]*>", "", line))
    return _SHARED_TAG.sub("", _SRT_TAG.sub("", line)).replace("\u2060", "")


def _converted(lines: list[str], source: str, target: str) -> list[str]:
    """Italics, bold and underlining carry over; colours and voices do not."""
    converted = (
        "".join(
            piece.lower() if index % 2 else escaped(shown(piece, source), target)
            for index, piece in enumerate(_SHARED_TAG.split(line))
        )
        for line in lines
    )
    return [line for line in converted if line.strip()]


def _to_vtt(cue: Cue) -> Cue:
    at_top = re.search(r"\{\\an[789]", "".join(cue.lines))
    return Cue(cue.start, cue.end, _converted(cue.lines, "srt", "vtt"), _TOP["vtt"] if at_top else "")


def _to_srt(cue: Cue) -> Cue:
    lines = _converted(cue.lines, "vtt", "srt")
    if lines and re.search(r"\bline:([0-3]|[12]?\d(\.\d+)?%)(?![\d.%])", cue.settings):
        lines[0] = _TOP["srt"] + lines[0]
    return Cue(cue.start, cue.end, lines)


def compose(cues: Iterable[Cue], format: str, header: str = "WEBVTT") -> str:
    blocks = [header] if format == "vtt" else []
    for number, cue in enumerate(cues, 1):
        times = " --> ".join(_stamp(time, "," if format == "srt" else ".") for time in (cue.start, cue.end))
        name = str(number) if format == "srt" else cue.identifier
        blocks.append("\n".join(filter(None, [name, f"{times} {cue.settings}".rstrip(), *cue.lines])))
    return "".join(f"{block}\n\n" for block in blocks)


def _stamp(time: int, point: str) -> str:
    seconds = time // 1000
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{time % 1000:03}"
