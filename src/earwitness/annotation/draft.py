"""A timeline as a draft to correct."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from earwitness.activities.grid import presence, smooth
from earwitness.annotation.llm import Drafter, Server
from earwitness.annotation.sheet import CAPTIONS, OTHER_SOUNDS, SUMMARIES, UNLABELLED, Sheet, Span
from earwitness.annotation.sources import find_taxonomy, write_sheet
from earwitness.captioning.summary import summarise
from earwitness.driver.driver import Driver
from earwitness.errors import UsageError
from earwitness.formats.read_tiers import ENDINGS
from earwitness.loading import load_hierarchy
from earwitness.ontology.classes import ancestors
from earwitness.ontology.taxonomy import Taxonomy, plain, read_taxonomy
from earwitness.settings import Settings
from earwitness.store.guard import Guard
from earwitness.store.inputs import Job, is_timeline
from earwitness.timeline import Event, Timeline
from earwitness.version import __version__

MOST_CAPTIONS_PER_ACTIVITY = 6
SHORTEST_SUBACTIVITY_SECONDS = 5
PAUSE_BETWEEN_ACTIVITIES_SECONDS = 30.0


def write_draft(
    recording: Path,
    output: Path,
    *,
    taxonomy_file: Path | None,
    hierarchy: str | None,
    sounds: Path | None,
    server: Server | None,
    send_audio: bool,
    force: bool,
    note: Callable[[str], object],
    on_progress: Callable[[float, float | None], object],
) -> Sheet:
    """`recording` is audio, or a saved timeline. A `server`'s language model drafts the upper levels."""
    audio = None if is_timeline(recording) else recording.resolve()
    if output.suffix.lower() not in ENDINGS:
        raise UsageError(f"{output}: the name must end in .eaf (ELAN) or .TextGrid (Praat)")
    if not audio and (send_audio or sounds):
        raise UsageError("--send-audio and --sounds need the recording itself, not its timeline")
    guard = Guard(filter(None, [recording, taxonomy_file, sounds]), force)
    guard.check(output, recording)
    taxonomy, hierarchy = _choose_taxonomy(taxonomy_file, hierarchy, output)
    timeline = _timeline(recording, hierarchy, sounds, on_progress)
    sheet = _draft(timeline, taxonomy, output, audio)
    sheet.origin = str(recording.resolve())
    if server:
        Drafter(server, taxonomy, audio if send_audio else None, note).redraft(sheet, timeline, on_progress)
    write_sheet(sheet, output, guard, recording)
    for warning in timeline.warnings:
        note(f"{recording}: {warning}")
    if others := sheet.tiers.get(OTHER_SOUNDS):
        note(
            f"sounds that the taxonomy lacks, such as {others[0].label!r}, are on the tier {OTHER_SOUNDS!r}:"
            " see --taxonomy"
        )
    return sheet


def _choose_taxonomy(taxonomy_file: Path | None, hierarchy: str | None, output: Path) -> tuple[Taxonomy, str]:
    """The taxonomy and the hierarchy model. A model has its own; the built-in one is for kitchens."""
    model = getattr(load_hierarchy(hierarchy), "model", None) if hierarchy and not taxonomy_file else None
    taxonomy = getattr(model, "taxonomy", None) or read_taxonomy(find_taxonomy(taxonomy_file, [output]))
    is_kitchen = taxonomy.names("subactivities") == read_taxonomy().names("subactivities")
    return taxonomy, hierarchy or ("built-in" if is_kitchen else "none")


def _timeline(
    recording: Path, hierarchy: str, sounds: Path | None, on_progress: Callable[[float, float | None], object]
) -> Timeline:
    """A saved timeline keeps its events, and gets new sub-activities only from a model that was named."""
    if is_timeline(recording) and hierarchy == "none":
        hierarchy = Settings.hierarchy
    driver = Driver(Settings(hierarchy=hierarchy, sounds=sounds))
    return driver.describe(Job(recording, Path(recording.name)), sources=[], on_progress=on_progress).timeline


def _draft(timeline: Timeline, taxonomy: Taxonomy, path: Path, audio: Path | None) -> Sheet:
    """The timeline's own upper levels if the taxonomy has their labels, and else proposals."""
    sheet = Sheet(Path(timeline.source).stem, path, audio=audio, duration=timeline.duration)
    sheet.provenance = (
        f"Model-labelled draft of {Path(timeline.source).name}, by earwitness {__version__}"
        f" ({', '.join(f'{role} {name}' for role, name in timeline.models.items()) or 'models unknown'})"
    )
    for event in timeline.events:
        names = [
            name for label in (event.label, *ancestors(event.label)) for name in taxonomy.events_for(label)
        ]
        tier = "events" if names or not taxonomy.events else OTHER_SOUNDS
        span = Span(start=event.start, end=event.end, label=names[0] if names else event.label)
        sheet.tiers.setdefault(tier, []).append(span)
    if timeline.activities and all(taxonomy.find("activities", one.label) for one in timeline.activities):
        _copy_levels(timeline, sheet)
    else:
        _propose_levels(timeline, taxonomy, sheet)
    return sheet


def _copy_levels(timeline: Timeline, sheet: Sheet) -> None:
    sheet.tiers["subactivities"] = [
        Span(start=s.start, end=s.end, label=s.label) for s in timeline.subactivities
    ]
    for one in timeline.activities:
        for tier, text in (("activities", one.label), (CAPTIONS, one.caption), (SUMMARIES, one.summary)):
            sheet.tiers[tier].append(Span(start=one.start, end=one.end, label=text))


def _propose_levels(timeline: Timeline, taxonomy: Taxonomy, sheet: Sheet) -> None:
    sheet.tiers["subactivities"] = _propose_subactivities(timeline.events, timeline.duration, taxonomy)
    sheet.tiers["activities"] = _propose_activities(sheet.tiers["subactivities"], taxonomy)
    for one in sheet.tiers["activities"]:
        said = dict.fromkeys(c.text for c in timeline.captions if c.start < one.end and c.end > one.start)
        events = [
            event.model_copy(
                update={"start": max(0, event.start - one.start), "end": min(event.end, one.end) - one.start}
            )
            for event in timeline.events
            if event.start < one.end and event.end > one.start
        ]
        caption = " ".join(list(said)[:MOST_CAPTIONS_PER_ACTIVITY])
        for tier, text in ((CAPTIONS, caption), (SUMMARIES, summarise(events, one.end - one.start))):
            sheet.tiers[tier].append(Span(start=one.start, end=one.end, label=text))


def _propose_subactivities(events: Sequence[Event], duration: float, taxonomy: Taxonomy) -> list[Span]:
    """One sub-activity for each stretch in which one sound stands out; named where `heard_as` marks it."""
    labels = sorted({event.label for event in events})
    if not labels:
        return []
    spans = ((event.start, event.end, labels.index(event.label)) for event in events)
    filled = presence(spans, math.ceil(duration), len(labels))
    # A sound that is always there, such as a fan, must not hide the work.
    weights = smooth(filled, 2) * (1.2 - filled.mean(axis=0))
    leaders = np.where(weights.max(axis=1) > 0.01, weights.argmax(axis=1), -1)
    runs: list[list[int]] = []
    for leader, group in groupby(range(len(leaders)), leaders.__getitem__):
        seconds = list(group)
        if runs and (leader == runs[-1][0] or len(seconds) < SHORTEST_SUBACTIVITY_SECONDS):
            runs[-1][2] = seconds[-1] + 1
        else:
            runs.append([leader, seconds[0], seconds[-1] + 1])
    subactivities = []
    for leader, first, last in runs:
        sounding = first + np.flatnonzero(filled[first:last].any(axis=1))
        if leader >= 0 and len(sounding):
            heard = [labels[column] for column in np.flatnonzero(filled[first:last].any(axis=0))]
            label = _subactivity_marked_by(labels[leader], heard, taxonomy)
            subactivities.append(Span(start=sounding[0], end=min(sounding[-1] + 1, duration), label=label))
    return subactivities


def _subactivity_marked_by(leader: str, heard: Sequence[str], taxonomy: Taxonomy) -> str:
    leading = set(map(plain, [leader, *ancestors(leader)]))
    present = {plain(name) for label in heard for name in (label, *ancestors(label))}
    for category in taxonomy.subactivities:
        for mark in category.heard_as:
            needed = set(map(plain, mark.split("+")))
            if needed & leading and needed <= present:
                return category.name
    return UNLABELLED


def _propose_activities(subactivities: Sequence[Span], taxonomy: Taxonomy) -> list[Span]:
    """Runs of sub-activities, broken at a long pause or where no one activity may hold them all."""
    activities: list[Span] = []
    possible: list[str] = []
    for subactivity in subactivities:
        category = taxonomy.find("subactivities", subactivity.label)
        allowed = [
            name for name in taxonomy.names("activities") if not category or category.may_stand_in(name)
        ]
        possible = [name for name in possible if name in allowed]
        if not possible or subactivity.start - activities[-1].end >= PAUSE_BETWEEN_ACTIVITIES_SECONDS:
            activities.append(Span(start=subactivity.start, end=subactivity.end, label=UNLABELLED))
            possible = allowed
        activities[-1].end = subactivity.end
        activities[-1].label = possible[0] if len(possible) == 1 else UNLABELLED
    return activities
