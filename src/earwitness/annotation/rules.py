"""The rules that an annotation must keep, and a suggestion for each fault."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from earwitness.annotation.sheet import OTHER_SOUNDS, TIER_NAMES, UNLABELLED, Annotation, Sheet, parents
from earwitness.io.tables import label_key
from earwitness.io.text import clock, one_line
from earwitness.ontology.taxonomy import LEVELS, Level, Taxonomy

NOUNS = {"activities": "activity", "subactivities": "step", "events": "event"}
# Boundaries placed by hand on two tiers never match exactly.
SLACK_SECONDS = 0.05
ROUNDING_SECONDS = 0.0005


@dataclass(frozen=True)
class Fault:
    """A `fatal` fault stops a build. Any other is a warning, and the annotation is kept."""

    seconds: float
    cause: str
    suggestion: str
    fatal: bool = False

    def line(self, sheet: Sheet) -> str:
        name = f"{sheet.path}: {sheet.recording}" if sheet.path.suffix.lower() == ".json" else sheet.path
        return one_line(f"{name}: {_time(self.seconds)}: {self.cause}; {self.suggestion}")


def find_faults(sheet: Sheet, taxonomy: Taxonomy) -> list[Fault]:
    faults = [*_missing(sheet, taxonomy), *_nesting(sheet, taxonomy)]
    for level in LEVELS:
        for span in sheet.tiers[level]:
            faults += [*_label(span, level, taxonomy), *_times(span, level, sheet.duration)]
        if level != "events":
            faults += _overlaps(sheet.tiers[level], level)
    return sorted(faults, key=lambda fault: fault.seconds)


def nearest_name(label: str, names: Sequence[str], cutoff: float) -> str | None:
    spellings = {label_key(name): name for name in names}
    return next((spellings[near] for near in get_close_matches(label_key(label), spellings, 1, cutoff)), None)


def _time(seconds: float) -> str:
    return f"{clock(max(seconds, 0), tenths=True)} ({round(seconds, 3)} s)"


def _named(span: Annotation, level: Level) -> str:
    return f"{NOUNS[level]} {span.label!r}"


def _choices(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")


def _missing(sheet: Sheet, taxonomy: Taxonomy) -> Iterator[Fault]:
    subactivities = sheet.tiers["subactivities"]
    for name, labels in sheet.ignored.items():
        if name.startswith((OTHER_SOUNDS, "chapters", "episodes", "transcript")):
            continue
        cause = f"the tier {name!r} is not read"
        if tier := _tier_meant(name, labels, taxonomy):
            fatal = tier in ("activities", "subactivities") and not sheet.tiers[tier]
            yield Fault(0, cause, f"rename it {TIER_NAMES[tier]!r}", fatal)
        elif not subactivities:
            yield Fault(0, f"no step is marked, and {cause}", "if it holds them, rename it 'steps'")
    if not sheet.tiers["activities"]:
        at = subactivities[0].start if subactivities else 0
        yield Fault(at, "no activity is marked", "add one on the tier 'activities'", bool(subactivities))


def _tier_meant(name: str, labels: Sequence[str], taxonomy: Taxonomy) -> str | None:
    """The tier whose name this one misspells, or whose labels it mostly holds."""
    spellings = {shown: tier for tier, shown in TIER_NAMES.items()}
    spellings |= {"subactivities": "subactivities", "sounds": "events"}
    if near := nearest_name(name, list(spellings), 0.8):
        return spellings[near]
    for level in ("subactivities", "activities"):
        if 2 * sum(taxonomy.find(level, label) is not None for label in labels) > len(labels):
            return level
    return None


def _label(span: Annotation, level: Level, taxonomy: Taxonomy) -> Iterator[Fault]:
    names, index = taxonomy.names(level), taxonomy.id_of(level, span.label)
    by_id = dict(enumerate(names)).get(-1 if span.class_id is None else span.class_id)
    choose = f"choose one of {_choices(names)}" if names else "give it one, or delete it"
    if span.label.strip() in ("", UNLABELLED):
        cause = "no label" if span.class_id is None else f"no label, and the id {span.class_id} names none"
        yield Fault(span.start, f"{NOUNS[level]} has {cause}", choose, fatal=True)
    elif names and index is None:
        meant = by_id or nearest_name(span.label, names, 0.6)
        suggestion = f"did you mean {meant!r}?" if meant else f"add it, or {choose}"
        yield Fault(span.start, f"{_named(span, level)} is not in the taxonomy", suggestion, fatal=True)
    elif names and span.class_id not in (None, index):
        cause = f"{_named(span, level)} has the id {span.class_id}, which is {by_id or 'unknown'}"
        other_label = f", or the label {by_id!r}" if by_id else ""
        yield Fault(span.start, cause, f"give it the id {index}{other_label}")


def _times(span: Annotation, level: Level, duration: float | None) -> Iterator[Fault]:
    name = _named(span, level)
    if span.start < 0:
        yield Fault(span.start, f"{name} starts before the recording", "start it at 0", fatal=True)
    elif span.end < span.start:
        yield Fault(span.start, f"{name} ends before it starts, at {_time(span.end)}", "swap its times", True)
    elif span.end == span.start:
        yield Fault(span.start, f"{name} has no length", "give it an end, or delete it")
    elif duration and span.end > duration + SLACK_SECONDS:
        yield Fault(span.start, f"{name} runs past the end of the recording", f"end it by {_time(duration)}")


def _overlaps(spans: Sequence[Annotation], level: Level) -> Iterator[Fault]:
    last: Annotation | None = None
    for span in sorted(spans, key=lambda span: span.start):
        if last and (seconds := last.overlap(span)) > ROUNDING_SECONDS:
            cause = f"{_named(span, level)} overlaps {last.label!r} by {round(seconds, 3)} s"
            mend = f"end {last.label!r} at {_time(span.start)}"
            yield Fault(span.start, cause, mend if span.end >= last.end else f"split {last.label!r} round it")
        if last is None or span.end > last.end:
            last = span


def _nesting(sheet: Sheet, taxonomy: Taxonomy) -> Iterator[Fault]:
    """A sub-activity must lie within its activity. A sound may outlast its sub-activity, or have none."""
    activities, subactivities, events = (sheet.tiers[level] for level in LEVELS)
    for span, index in zip(subactivities, parents(subactivities, activities), strict=False):
        outer = activities[index]
        is_outside = max(outer.start - span.start, span.end - outer.end) > SLACK_SECONDS
        yield from _misplaced(span, "subactivities", outer, is_outside, taxonomy)
    for span, place in zip(events, sheet.subactivities_of_events(), strict=True):
        if place is not None:
            outer = subactivities[place]
            is_apart = span.seconds >= 0 and span.overlap(outer) < -SLACK_SECONDS
            yield from _misplaced(span, "events", outer, is_apart, taxonomy)


def _misplaced(
    span: Annotation, level: Level, outer: Annotation, is_outside: bool, taxonomy: Taxonomy
) -> Iterator[Fault]:
    above = LEVELS[LEVELS.index(level) - 1]
    if is_outside:
        cause = f"lies {'partly ' * (span.overlap(outer) > 0)}outside its {_named(outer, above)}"
        mend = f"keep it between {_time(outer.start)} and {_time(outer.end)}, or widen the {NOUNS[above]}"
        yield Fault(span.start, f"{_named(span, level)} {cause}", mend)
    category = taxonomy.find(level, span.label)
    if category and taxonomy.find(above, outer.label) and not category.may_stand_in(outer.label):
        cause = f"{_named(span, level)} may not stand inside {outer.label!r}"
        yield Fault(span.start, cause, f"relabel one of them: it belongs inside {_choices(category.inside)}")
