"""Conversion between flat sheets and MultiAct's nested JSON."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from earwitness.annotation.sheet import CAPTIONS, SUMMARIES, Annotation, Sheet, annotation, parents
from earwitness.formats import multiact
from earwitness.formats.multiact import EPIC_CLASSES, TEXT_FIELDS, AnnotatedActivity
from earwitness.ontology.taxonomy import LEVELS, Level, Taxonomy


def read_dataset_file(path: Path, taxonomy: Taxonomy) -> list[Sheet]:
    """The recordings of a `hierarchical.json`. An event with only an id is named from the taxonomy."""
    event_names = dict(enumerate(taxonomy.names("events")))
    grouped = multiact.by_recording(multiact.read_as_written(path))
    return [_flatten(Sheet(name, path), activities, event_names) for name, activities in grouped.items()]


def _flatten(sheet: Sheet, activities: Sequence[AnnotatedActivity], event_names: Mapping[int, str]) -> Sheet:
    keys = count()

    def add(tier: str, item: Any, parent: Annotation | None, **changes: Any) -> Annotation:
        own = {"label": item.label, "id": item.id, "class_id": item.class_id, "extra": item.model_extra}
        span = annotation(item, key=next(keys), parent=parent.key if parent else None, **own | changes)
        sheet.tiers.setdefault(tier, []).append(span)
        return span

    for activity in activities:
        extra = dict(activity.model_extra or {})
        sheet.provenance = str(extra.pop("provenance", sheet.provenance))
        others = {name: str(extra.pop(name)) for name in list(extra) if name.startswith(TEXT_FIELDS)}
        outer = add("activities", activity, None, extra=extra)
        for tier, text in ({CAPTIONS: activity.caption, SUMMARIES: activity.summary} | others).items():
            if text.strip():
                add(tier, activity, outer, label=text, id="", class_id=None, extra={})
        holders = [(add("subactivities", each, outer), each.events) for each in activity.subactivities]
        for holder, events in [*holders, (None, activity.other_events)]:
            for event in events:
                add("events", event, holder, label=event.label or event_names.get(event.class_id, ""))
    return sheet


def nest(sheet: Sheet, taxonomy: Taxonomy, event_ids: Mapping[str, int]) -> list[AnnotatedActivity]:
    """A sheet as MultiAct's activities. It must have an activity, and only known labels."""
    outer, subactivities, events = (sheet.tiers[level] for level in LEVELS)
    activities, inner = (list(_fields(sheet, level, taxonomy)) for level in LEVELS[:2])
    for fields in activities:
        fields.update(recording=sheet.recording, caption="", summary="", subactivities=[])
    for subactivity, index in zip(inner, parents(subactivities, outer), strict=True):
        subactivity["events"] = []
        activities[index]["subactivities"].append(subactivity)
    places = zip(sheet.subactivities_of_events(), parents(events, outer), strict=True)
    for event, (subactivity_index, index) in zip(_fields(sheet, "events", taxonomy), places, strict=True):
        event["class_id"] = event_ids[event["label"]]
        # MultiAct stores only the id of an EPIC-SOUNDS event.
        if taxonomy.events and EPIC_CLASSES[event["class_id"] :][:1] == (event["label"],):
            del event["label"]
        if subactivity_index is None:
            activities[index].setdefault("other_events", []).append(event)
        else:
            inner[subactivity_index]["events"].append(event)
    for tier in (tier for tier in sheet.tiers if tier.startswith(TEXT_FIELDS)):
        name = {CAPTIONS: "caption", SUMMARIES: "summary"}.get(tier, tier)
        for text, index in zip(sheet.tiers[tier], parents(sheet.tiers[tier], outer), strict=True):
            activities[index][name] = " ".join(filter(None, [activities[index].get(name), text.label]))
    provenance = {"provenance": sheet.provenance} if sheet.provenance else {}
    return [AnnotatedActivity.model_validate(activity | provenance) for activity in activities]


def _fields(sheet: Sheet, level: Level, taxonomy: Taxonomy) -> Iterator[dict[str, Any]]:
    names = taxonomy.names(level)
    taken = {span.id for span in sheet.tiers[level]}
    fresh = (name for number in count() if (name := f"{sheet.recording}_{number}") not in taken)
    for span in sheet.tiers[level]:
        index = taxonomy.id_of(level, span.label)
        yield span.extra | {
            "id": span.id or next(fresh),
            "label": span.label if index is None else names[index],
            "class_id": span.class_id if span.class_id in range(len(names)) else index,
            "start": span.start,
            "end": span.end,
        }
