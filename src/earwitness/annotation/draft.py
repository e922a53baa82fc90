"""A timeline as a draft to correct."""

from collections.abc import Callable
from pathlib import Path

from earwitness import __version__
from earwitness.activities.hierarchy import load_hierarchy
from earwitness.activities.taxonomy import Taxonomy, read_taxonomy
from earwitness.annotation.editors import OTHER_SOUNDS
from earwitness.annotation.proposals import propose_activities, propose_steps
from earwitness.annotation.sheet import CAPTIONS, SUMMARIES, Sheet, Span
from earwitness.annotation.sources import taxonomy_beside
from earwitness.events.classes import ancestors
from earwitness.export.json import read_timeline
from earwitness.language.summary import summarise
from earwitness.pipeline import Listener
from earwitness.settings import Settings
from earwitness.timeline import Timeline

MOST_CAPTIONS_AN_ACTIVITY = 6


def choose_taxonomy(taxonomy_file: Path | None, hierarchy: str | None, output: Path) -> tuple[Taxonomy, str]:
    """The taxonomy, and the hierarchy that drafts in it. A model brings its own; kitchens have ours."""
    model = getattr(load_hierarchy(hierarchy), "model", None) if hierarchy and not taxonomy_file else None
    taxonomy = getattr(model, "taxonomy", None) or read_taxonomy(taxonomy_file or taxonomy_beside(output))
    is_kitchen = taxonomy.names("subactivities") == read_taxonomy().names("subactivities")
    return taxonomy, hierarchy or ("built-in" if is_kitchen else "none")


def listen(
    recording: Path, hierarchy: str, sounds: Path | None, on_progress: Callable[[float, float | None], object]
) -> Timeline:
    """A saved timeline keeps its events and captions, and gets new steps from a model that is named."""
    if recording.suffix.lower() != ".json":
        return Listener(Settings(hierarchy=hierarchy, sounds=sounds)).listen(
            recording, on_progress=on_progress
        )
    timeline = read_timeline(recording)
    if hierarchy in ("built-in", "none"):
        return timeline
    found = load_hierarchy(hierarchy).build(timeline.events, timeline.duration)
    return timeline.model_copy(update={"subactivities": found.subactivities, "activities": found.activities})


def draft(timeline: Timeline, taxonomy: Taxonomy, path: Path, audio: Path | None) -> Sheet:
    """The timeline's own steps and activities where the taxonomy has them, and proposals where not."""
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
    sheet.tiers["subactivities"] = propose_steps(timeline.events, timeline.duration, taxonomy)
    sheet.tiers["activities"] = propose_activities(sheet.tiers["subactivities"], taxonomy)
    for one in sheet.tiers["activities"]:
        said = dict.fromkeys(c.text for c in timeline.captions if c.start < one.end and c.end > one.start)
        events = [
            event.model_copy(
                update={"start": max(0, event.start - one.start), "end": min(event.end, one.end) - one.start}
            )
            for event in timeline.events
            if event.start < one.end and event.end > one.start
        ]
        caption = " ".join(list(said)[:MOST_CAPTIONS_AN_ACTIVITY])
        for tier, text in ((CAPTIONS, caption), (SUMMARIES, summarise(events, one.end - one.start))):
            sheet.tiers[tier].append(Span(start=one.start, end=one.end, label=text))
