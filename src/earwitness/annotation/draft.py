"""Turns a timeline into a draft annotation for a person to correct."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from earwitness.activities.grid import presence, smooth
from earwitness.annotation.llm import Drafter, Server
from earwitness.annotation.sheet import OTHER_SOUNDS, UNLABELLED, Annotation, Sheet, annotation
from earwitness.annotation.sources import Options, find_taxonomy, write_sheet
from earwitness.captioning.story import with_story
from earwitness.driver.driver import Driver, OnProgress
from earwitness.errors import UsageError
from earwitness.formats.read_tiers import ENDINGS
from earwitness.io.tables import label_key
from earwitness.loading import load_hierarchy
from earwitness.ontology.classes import ancestors
from earwitness.ontology.taxonomy import Taxonomy, read_taxonomy
from earwitness.settings import Settings
from earwitness.store.guard import Guard
from earwitness.store.inputs import Job, is_timeline
from earwitness.timeline import Activity, Event, Timeline, within
from earwitness.version import __version__

MOST_CAPTIONS_PER_ACTIVITY = 6
SHORTEST_SUBACTIVITY_SECONDS = 5
PAUSE_BETWEEN_ACTIVITIES_SECONDS = 30.0


def write_draft(
    recording: Path, options: Options, models: Settings, server: Server | None, on_progress: OnProgress
) -> Sheet:
    """`recording` is audio or a saved timeline. A `server`'s language model drafts the upper levels.

    `models` has the `sounds` and the `hierarchy` to use. If the latter is "", the taxonomy decides it.
    """
    output, taxonomy_file, note = options.output, options.taxonomy_file, options.note
    audio = None if is_timeline(recording) else recording.resolve()
    if output.suffix.lower() not in ENDINGS:
        raise UsageError(f"{output}: the name must end in .eaf (ELAN) or .TextGrid (Praat)")
    if not audio and (models.sounds or (server and server.gets_audio)):
        raise UsageError("--send-audio and --sounds need the recording itself, not its timeline")
    guard = Guard(filter(None, [recording, taxonomy_file, models.sounds]), options.force)
    guard.check(output, recording)
    taxonomy, hierarchy = _choose_taxonomy(taxonomy_file, models.hierarchy, output)
    # A saved timeline keeps its own sub-activities, unless a model was named.
    models = replace(models, hierarchy=hierarchy if audio or hierarchy != "none" else Settings.hierarchy)
    job = Job(recording, Path(recording.name))
    timeline = Driver(models).describe(job, sources=[], on_progress=on_progress).timeline
    sheet = _draft(timeline, taxonomy, output, audio)
    sheet.origin = str(recording.resolve())
    if server:
        Drafter(server, taxonomy, audio, note).redraft(sheet, timeline, on_progress)
    write_sheet(sheet, output, guard, recording)
    for warning in timeline.warnings:
        note(f"{recording}: {warning}")
    if others := sheet.tiers.get(OTHER_SOUNDS):
        note(f"the taxonomy lacks sounds such as {others[0].label!r}: they are on the tier {OTHER_SOUNDS!r}")
    return sheet


def _choose_taxonomy(taxonomy_file: Path | None, hierarchy: str, output: Path) -> tuple[Taxonomy, str]:
    """The taxonomy and the hierarchy model. A model has its own; the built-in one is for kitchens."""
    model = getattr(load_hierarchy(hierarchy), "model", None) if hierarchy and not taxonomy_file else None
    taxonomy = getattr(model, "taxonomy", None) or read_taxonomy(find_taxonomy(taxonomy_file, [output]))
    is_kitchen = taxonomy.names("subactivities") == read_taxonomy().names("subactivities")
    return taxonomy, hierarchy or ("built-in" if is_kitchen else "none")


def _draft(timeline: Timeline, taxonomy: Taxonomy, path: Path, audio: Path | None) -> Sheet:
    """Uses the timeline's own activities if the taxonomy has their labels, and otherwise proposes some."""
    source = Path(timeline.source)
    sheet = Sheet(source.stem, path, audio=audio, duration=timeline.duration)
    models = ", ".join(f"{role} {name}" for role, name in timeline.models.items()) or "models unknown"
    sheet.provenance = f"Model-labelled draft of {source.name}, by earwitness {__version__} ({models})"
    for event in timeline.events:
        lineage = event.label, *ancestors(event.label)
        names = [name for label in lineage for name in taxonomy.events_for(label)]
        tier = "events" if names or not taxonomy.events else OTHER_SOUNDS
        sheet.tiers.setdefault(tier, []).append(annotation(event, names[0] if names else event.label))
    if timeline.activities and all(taxonomy.find("activities", one.label) for one in timeline.activities):
        sheet.set_levels(timeline.activities, timeline.subactivities)
    else:
        subactivities = _propose_subactivities(timeline.events, timeline.duration, taxonomy)
        activities = _propose_activities(subactivities, taxonomy)
        sheet.set_levels([_with_texts(activity, timeline) for activity in activities], subactivities)
    return sheet


def _with_texts(span: Annotation, timeline: Timeline) -> Activity:
    captions = dict.fromkeys(caption.text for caption in timeline.captions if caption.overlap(span) > 0)
    (events,) = within(timeline.events, [(span.start, span.end)])
    summary = with_story(Timeline(source="", start=span.start, duration=span.end, events=events)).summary
    caption = " ".join(list(captions)[:MOST_CAPTIONS_PER_ACTIVITY])
    return Activity(label=span.label, start=span.start, end=span.end, caption=caption, summary=summary)


def _propose_subactivities(events: Sequence[Event], duration: float, taxonomy: Taxonomy) -> list[Annotation]:
    """One sub-activity for each stretch in which one sound stands out."""
    labels = sorted({event.label for event in events})
    if not labels:
        return []
    spans = ((event.start, event.end, labels.index(event.label)) for event in events)
    filled = presence(spans, math.ceil(duration), len(labels), start=0, hop=1)
    # A sound that is always there, such as a fan, must not hide the others.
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
            end = min(sounding[-1] + 1, duration)
            subactivities.append(Annotation(start=sounding[0], end=end, label=label))
    return subactivities


def _subactivity_marked_by(leader: str, heard: Sequence[str], taxonomy: Taxonomy) -> str:
    """The first sub-activity whose `heard_as` sounds were all heard, and include the `leader`."""
    leading = set(map(label_key, [leader, *ancestors(leader)]))
    present = {label_key(name) for label in heard for name in (label, *ancestors(label))}
    for category in taxonomy.subactivities:
        for needed in (set(map(label_key, mark)) for mark in category.marks):
            if needed & leading and needed <= present:
                return category.name
    return UNLABELLED


def _propose_activities(subactivities: Sequence[Annotation], taxonomy: Taxonomy) -> list[Annotation]:
    """Runs of sub-activities, broken at a long pause or where no one activity may hold them all."""
    activities: list[Annotation] = []
    possible: list[str] = []
    for subactivity in subactivities:
        category = taxonomy.find("subactivities", subactivity.label)
        allowed = [n for n in taxonomy.names("activities") if not category or category.may_stand_in(n)]
        possible = [name for name in possible if name in allowed]
        if not possible or subactivity.start - activities[-1].end >= PAUSE_BETWEEN_ACTIVITIES_SECONDS:
            activities.append(annotation(subactivity, UNLABELLED))
            possible = allowed
        activities[-1].end = subactivity.end
        activities[-1].label = possible[0] if len(possible) == 1 else UNLABELLED
    return activities
