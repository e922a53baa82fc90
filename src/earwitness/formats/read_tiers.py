"""ELAN and Praat files, read as named tiers of intervals."""

import codecs
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree

from earwitness.errors import EarwitnessError

ENDINGS = (".eaf", ".textgrid")
# The tiers that we write, and the words that users name them by.
TIER_WORDS = {
    "steps": r"steps?|sub ?activit(?:y|ies)",
    "activities": r"(?<!sub )activit(?:y|ies)",
    "events": r"events?",
    "captions": r"captions?",
    "summaries": r"summary|summaries",
    "chapters": r"chapters?",
    "provenance": r"provenance",
}
# Praat reads only the quoted texts, flags and free-standing numbers of a file, long or short.
PRAAT_VALUE = re.compile(
    r'"(?P<text>[^"]*(?:""[^"]*)*)"|![^\n]*'
    r"|(?<![^\s=])(?P<bare><\w+>|[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)(?!\S)"
)


class Interval(NamedTuple):
    start: float
    end: float
    text: str


@dataclass
class TierFile:
    """Times are seconds in `media`, the recording that an ELAN file links to. A point has no length.

    `unaligned` names the tiers with an annotation that cannot be given a time.
    """

    path: Path
    tiers: dict[str, list[Interval]]
    media: Path | None = None
    properties: dict[str, str] = field(default_factory=dict)
    unaligned: set[str] = field(default_factory=set)

    def intervals(self, name: str) -> list[Interval]:
        """All of a tier, or an error."""
        if name in self.unaligned:
            raise EarwitnessError(
                f"{self.path}: an annotation on the tier {name!r} is not tied to a time: align it in ELAN"
            )
        return self.tiers[name]

    def events(self) -> list[Interval]:
        """The labelled intervals of the tiers named for events or, where none is, of every tier."""
        names = [name for name in self.tiers if tier_kind(name) == "events"] or self.tiers
        return sorted(interval for name in names for interval in self.intervals(name) if interval.text)


def tier_kind(name: str) -> str | None:
    """Which of our tiers a name means: "Sub-activities 2", "steps@Anna" and "AnnaSteps" are "steps"."""
    words = " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()
    if re.search(r"\b(notes?|comments?|remarks?)\b", words):
        return None
    kinds = [kind for kind, pattern in TIER_WORDS.items() if re.search(rf"\b(?:{pattern})\b", words)]
    # "activity captions" are captions.
    kinds = [kind for kind in kinds if kind in ("captions", "summaries")] or kinds
    return kinds[0] if len(kinds) == 1 else None


def read_tiers(path: Path, recording: Path | None = None) -> TierFile:
    """An .eaf or a TextGrid. Where ELAN links several media, times are in `recording`, or else the audio."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise EarwitnessError(f"{path}: cannot read: {error.strerror or error}") from error
    if path.suffix.lower() == ".eaf":
        return _read_eaf(path, content, recording)
    try:
        return TierFile(path, _textgrid_tiers(content))
    except (ValueError, StopIteration) as error:
        raise EarwitnessError(f"{path}: not a whole TextGrid text file, as Praat saves one") from error


def _textgrid_tiers(content: bytes) -> dict[str, list[Interval]]:
    """Not praatio's parser: that splits a label at "item [", drops minus signs and takes half a file."""
    values = (
        match[match.lastgroup] for match in PRAAT_VALUE.finditer(_praat_text(content)) if match.lastgroup
    )
    if not next(values).startswith("ooTextFile") or next(values) != "TextGrid":
        raise ValueError("not a TextGrid")
    _start, _end, has_tiers = next(values), next(values), next(values) == "<exists>"
    tiers: dict[str, list[Interval]] = {}
    for _ in range(int(next(values)) if has_tiers else 0):
        kind, name, _start, _end = next(values), next(values).replace('""', '"'), next(values), next(values)
        if kind not in ("IntervalTier", "TextTier"):
            raise ValueError(kind)
        intervals = tiers.setdefault(name, [])
        for _ in range(int(next(values))):
            start = float(next(values))
            end = float(next(values)) if kind == "IntervalTier" else start
            # Praat fills the gaps of a tier with empty intervals.
            if text := next(values).replace('""', '"').strip():
                intervals.append(Interval(start, end, text))
    if next(values, None) is not None:
        raise ValueError("more intervals than stated")
    return tiers


def _praat_text(content: bytes) -> str:
    """Praat saves UTF-16 with a byte-order mark, UTF-8 or Latin-1, as its settings say."""
    if content.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE)):
        return content.decode("utf-16")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("latin-1")


def _read_eaf(path: Path, content: bytes, recording: Path | None) -> TierFile:
    try:
        document = _elan_document(content)
        linked = [(_media_path(path, media), media) for media in document.media_descriptors]
        linked.sort(key=lambda pair: not pair[1].get("MIME_TYPE", "").startswith("audio"))
        linked.sort(key=lambda pair: recording is None or pair[0].name != recording.name)
        media, descriptor = linked[0] if linked else (None, {})
        origin_ms = int(descriptor.get("TIME_ORIGIN", 0))
        file = TierFile(path, {}, media, {name: text or "" for name, text in document.properties})
        times = _annotation_times(document)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise EarwitnessError(f"{path}: not a whole ELAN file: {error}") from error
    for name, (aligned, referring, *_) in document.tiers.items():
        texts = {key: one[2] for key, one in aligned.items()} | {
            key: one[1] for key, one in referring.items()
        }
        file.tiers[name] = sorted(
            Interval((times[key][0] + origin_ms) / 1000, (times[key][1] + origin_ms) / 1000, text.strip())
            for key, text in texts.items()
            if key in times
        )
        if len(file.tiers[name]) < len(texts):
            file.unaligned.add(name)
    return file


def _elan_document(content: bytes) -> Any:
    """pympi demands optional parts, such as a licence's URL, so it is given only what holds the tiers."""
    from pympi import Elan

    given = ElementTree.fromstring(content.lstrip())
    if given.tag != "ANNOTATION_DOCUMENT":
        raise ValueError(f"it is XML of the kind <{given.tag}>")
    root = ElementTree.Element(
        given.tag, {"{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation": ""}
    )
    root.extend(part for part in given if part.tag in ("HEADER", "TIME_ORDER", "TIER"))
    with tempfile.TemporaryDirectory() as folder:
        ElementTree.ElementTree(root).write(copy := Path(folder, "tiers.eaf"))
        return Elan.Eaf(copy, suppress_version_warning=True)


def _annotation_times(document: Any) -> dict[str, tuple[int, int]]:
    """Milliseconds by annotation id. As in ELAN, parts with no times of their own are equally long."""
    slots = {slot: time for slot, time in document.timeslots.items() if time is not None}
    times: dict[str, tuple[int, int]] = {}
    for aligned, referring in _parents_first(document.tiers):
        following = {first: last for first, last, *_ in aligned.values()}
        for first in [slot for slot in following if slot in slots]:
            run = [first, following.pop(first)]
            while run[-1] not in slots and run[-1] in following:
                run.append(following.pop(run[-1]))
            if run[-1] in slots:
                slots.update(zip(run, _divide(slots[first], slots[run[-1]], len(run) - 1), strict=True))
        for key, (first, last, *_) in aligned.items():
            if first in slots and last in slots:
                times[key] = slots[first], slots[last]
        successors: dict[str, dict[str | None, str]] = defaultdict(dict)
        for key, (parent, _, previous, _) in referring.items():
            if parent in times:
                times[key] = times[parent]
                successors[parent][previous] = key
        for parent, successor in successors.items():
            parts: list[str] = []
            while part := successor.pop(parts[-1] if parts else None, None):
                parts.append(part)
            edges = _divide(*times[parent], len(parts) or 1)
            times.update((part, (edges[index], edges[index + 1])) for index, part in enumerate(parts))
    return times


def _parents_first(tiers: Mapping[str, Any]) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Each tier's aligned and referring annotations, after those of the tier that it depends on."""
    waiting = dict(tiers)
    while ready := [name for name, tier in waiting.items() if tier[2].get("PARENT_REF") not in waiting]:
        yield from (waiting.pop(name)[:2] for name in ready)


def _divide(start_ms: int, end_ms: int, parts: int) -> list[int]:
    return [start_ms + (end_ms - start_ms) * index // parts for index in range(parts + 1)]


def _media_path(path: Path, media: Mapping[str, str]) -> Path:
    """By the relative address where that holds, as after a move to another machine.

    ELAN writes addresses as they are; other programs, and our version 0.1, escape them with percent signs.
    """
    relative = media.get("RELATIVE_MEDIA_URL", "").removeprefix("file:")
    absolute = re.sub(r"^file:(//(?=/))?(/(?=[A-Za-z]:))?", "", media.get("MEDIA_URL", "").replace("\\", "/"))
    addresses = [relative, absolute, absolute.rpartition("/")[2]]
    places = [path.parent / name for address in addresses for name in (address, unquote(address))]
    return next((place.resolve() for place in places if place.is_file()), Path(unquote(absolute)))
