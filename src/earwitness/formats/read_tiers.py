"""ELAN and Praat files, read as named tiers of intervals."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError, fromstring

from earwitness.errors import EarwitnessError, explained
from earwitness.io.reading import read_bytes, read_decoded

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
        """A tier's intervals. It is an error if one of its annotations has no time."""
        if name in self.unaligned:
            cause = f"an annotation on the tier {name!r} is not tied to a time"
            raise EarwitnessError(f"{self.path}: {cause}: align it in ELAN")
        return self.tiers[name]

    def events(self) -> list[Interval]:
        """The labelled intervals of the tiers named for events or, where none is, of every tier."""
        names = [name for name in self.tiers if tier_kind(name) == "events"] or self.tiers
        return sorted(interval for name in names for interval in self.intervals(name) if interval.text)


def tier_kind(name: str) -> str | None:
    """Which of our tiers a name stands for: "Sub-activities 2", "steps@Anna" and "AnnaSteps" are "steps"."""
    words = " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()
    if re.search(r"\b(notes?|comments?|remarks?)\b", words):
        return None
    kinds = [kind for kind, pattern in TIER_WORDS.items() if re.search(rf"\b(?:{pattern})\b", words)]
    # "activity captions" are captions.
    kinds = [kind for kind in kinds if kind in ("captions", "summaries")] or kinds
    return kinds[0] if len(kinds) == 1 else None


def read_tiers(path: Path, encoding: str | None = None) -> TierFile:
    """Read an .eaf or a TextGrid. `encoding` is a TextGrid's, since an .eaf declares its own."""
    if path.suffix.lower() == ".eaf":
        with explained(f"{path}: not a whole ELAN file", ParseError, LookupError, ValueError):
            return _elan_tiers(path, fromstring(read_bytes(path).lstrip()))
    try:
        return TierFile(path, _textgrid_tiers(read_decoded(path, encoding)[0]))
    except (ValueError, StopIteration) as error:
        raise EarwitnessError(f"{path}: not a whole TextGrid text file, as Praat saves one") from error


def _textgrid_tiers(content: str) -> dict[str, list[Interval]]:
    """Not praatio's parser, which splits labels at "item [", drops minus signs and accepts half a file."""
    values = (match[match.lastgroup] for match in PRAAT_VALUE.finditer(content) if match.lastgroup)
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


def _elan_tiers(path: Path, root: Element) -> TierFile:
    """Not pympi's parser, which demands parts that are optional, such as a licence's URL."""
    if root.tag != "ANNOTATION_DOCUMENT":
        raise ValueError(f"it is XML of the kind <{root.tag}>")
    # Where several media are linked, times are given in the audio.
    linked = (media.attrib for media in root.iter("MEDIA_DESCRIPTOR"))
    media = min(linked, key=lambda media: not media.get("MIME_TYPE", "").startswith("audio"), default={})
    properties = {each.get("NAME", ""): each.text or "" for each in root.iter("PROPERTY")}
    file = TierFile(path, {}, _media_path(path, media) if media else None, properties)
    times, origin_ms = _annotation_times(root), int(media.get("TIME_ORIGIN", 0))
    for tier in root.iter("TIER"):
        intervals = file.tiers.setdefault(name := tier.attrib["TIER_ID"], [])
        for annotation in tier.iterfind("ANNOTATION/*"):
            if span := times.get(annotation.attrib["ANNOTATION_ID"]):
                start, end = ((time + origin_ms) / 1000 for time in span)
                intervals.append(Interval(start, end, annotation.findtext("ANNOTATION_VALUE", "").strip()))
            else:
                file.unaligned.add(name)
        intervals.sort()
    return file


def _annotation_times(root: Element) -> dict[str, tuple[int, int]]:
    """Milliseconds by annotation id. As in ELAN, parts with no times of their own are equally long."""
    timed = root.iterfind("TIME_ORDER/TIME_SLOT[@TIME_VALUE]")
    slots = {slot.attrib["TIME_SLOT_ID"]: int(slot.attrib["TIME_VALUE"]) for slot in timed}
    times: dict[str, tuple[int, int]] = {}
    for tier in _parents_first(root):
        notes = (each.attrib for each in tier.iter("ALIGNABLE_ANNOTATION"))
        aligned = {each["ANNOTATION_ID"]: (each["TIME_SLOT_REF1"], each["TIME_SLOT_REF2"]) for each in notes}
        following = dict(aligned.values())
        for first in [slot for slot in following if slot in slots]:
            run = [first, following.pop(first)]
            while run[-1] not in slots and run[-1] in following:
                run.append(following.pop(run[-1]))
            if run[-1] in slots:
                slots.update(zip(run, _divide(slots[first], slots[run[-1]], len(run) - 1), strict=True))
        times |= {key: (slots[a], slots[b]) for key, (a, b) in aligned.items() if a in slots and b in slots}
        successors: dict[str, dict[str | None, str]] = defaultdict(dict)
        for each in tier.iter("REF_ANNOTATION"):
            if (parent := each.attrib["ANNOTATION_REF"]) in times:
                times[key := each.attrib["ANNOTATION_ID"]] = times[parent]
                successors[parent][each.get("PREVIOUS_ANNOTATION")] = key
        for parent, successor in successors.items():
            parts: list[str] = []
            while part := successor.pop(parts[-1] if parts else None, None):
                parts.append(part)
            times.update(zip(parts, pairwise(_divide(*times[parent], len(parts) or 1)), strict=False))
    return times


def _parents_first(root: Element) -> Iterator[Element]:
    """Each tier, after the one that it depends on."""
    waiting = {tier.get("TIER_ID"): tier for tier in root.iter("TIER")}
    while ready := [name for name, tier in waiting.items() if tier.get("PARENT_REF") not in waiting]:
        yield from map(waiting.pop, ready)


def _divide(start_ms: int, end_ms: int, parts: int) -> list[int]:
    return [start_ms + (end_ms - start_ms) * index // parts for index in range(parts + 1)]


def _media_path(path: Path, media: Mapping[str, str]) -> Path:
    """The linked recording. Its relative address is tried first, since that survives a move.

    ELAN writes addresses as they are; other programs, and our version 0.1, escape them with percent signs.
    """
    relative = media.get("RELATIVE_MEDIA_URL", "").removeprefix("file:")
    absolute = re.sub(r"^file:(//(?=/))?(/(?=[A-Za-z]:))?", "", media.get("MEDIA_URL", "").replace("\\", "/"))
    addresses = [relative, absolute, absolute.rpartition("/")[2]]
    places = [path.parent / name for address in addresses for name in (address, unquote(address))]
    # Our own files give only the recording's name as its absolute address.
    missing = places[0].resolve() if relative and absolute.count("/") < 2 else Path(unquote(absolute))
    return next((place.resolve() for place in places if place.is_file()), missing)
