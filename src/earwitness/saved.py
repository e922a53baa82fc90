"""Reads a saved timeline, which a person may have edited since."""

from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from earwitness.errors import EarwitnessError
from earwitness.io.documents import check_version, read_json, validate
from earwitness.io.reading import read_bytes
from earwitness.io.tables import label_key
from earwitness.io.text import as_corrected
from earwitness.ontology.audioset import audioset_names
from earwitness.ontology.classes import classes_by_id
from earwitness.ontology.selection import as_known
from earwitness.timeline import FORMAT_VERSION, UNIDENTIFIED, Event, Span, Timeline, by_onset

_EDITED = "edited"  # in place of a checksum, which it never equals


def read_timeline(path: Path) -> Timeline:
    """If the result `is_edited`, its events are in order, and its texts wait for `Pipeline.from_timeline`."""
    timeline = _parsed(Path(path))
    if impossible := _impossible(timeline):
        raise EarwitnessError(f"{path}: {impossible}")
    timeline = timeline.updated(transcript=list(map(as_corrected, timeline.transcript)))
    if not (timeline.is_edited or _shows_edits(timeline)):
        return timeline
    events = by_onset(as_known(map(as_relabelled, timeline.events)))
    # A label that was changed by hand is a verdict: the old one was wrong.
    wrong = [e.updated(label=_label_by_id(e), confirmed=False) for e in timeline.events if _is_renamed(e)]
    captions = [caption.updated(events=[], relations=[]) for caption in timeline.captions]
    timeline = timeline.updated(events=events, rejected=by_onset([*timeline.rejected, *wrong]))
    return timeline.updated(captions=captions, episodes=[], events_checksum=_EDITED)


def _parsed(path: Path) -> Timeline:
    # Straight from the bytes is four times as fast, which a search of 10,000 timelines needs.
    with suppress(OSError, ValueError):
        timeline = Timeline.model_validate_json(read_bytes(path))
        if "format_version" in timeline.model_fields_set and timeline.format_version == FORMAT_VERSION:
            return timeline
    saved = read_json(path, object)
    version = saved.get("format_version") if isinstance(saved, dict) else None
    if not isinstance(version, int):
        raise EarwitnessError(f"{path}: not an earwitness timeline: it has no format_version")
    check_version(path, version, FORMAT_VERSION)
    return validate(path, saved, Timeline)


def _impossible(timeline: Timeline) -> str | None:
    """The first impossible time, which editing by hand may leave."""
    if timeline.duration < 0:
        return "duration: is negative"
    if not 0 <= timeline.start <= timeline.duration:
        return f"start: {timeline.start} is not between 0 and the duration"
    for name, items in vars(timeline).items():
        for index, item in enumerate(items if isinstance(items, list) and name != "parts" else ()):
            if isinstance(item, Span) and not 0 <= item.start <= item.end:
                return f"{name}.{index}: cannot run from {item.start} to {item.end} s"
    return None


def _shows_edits(timeline: Timeline) -> bool:
    """Whether events and captions disagree. Release 0.1 wrote no checksum, so there this is all to go by."""
    events = timeline.events
    for caption in timeline.captions:
        related = [index for relation in caption.relations for index in (relation.first, relation.second)]
        if not all(0 <= index < len(events) for index in caption.events + related):
            return True
    if timeline.events_checksum is not None:
        return False
    captions = (caption for caption in timeline.captions if caption.events)
    moved = any(all(caption.overlap(events[index]) < 0 for index in caption.events) for caption in captions)
    out_of_order = any(one.start > other.start for one, other in pairwise(events))
    return moved or timeline.has_verdicts or out_of_order or any(map(_is_renamed, events))


def _label_by_id(event: Event) -> str:
    sound = classes_by_id().get(event.audioset_id or "")
    return sound.label if sound else event.label


def _is_renamed(event: Event) -> bool:
    """Whether the label is no longer that of the event's AudioSet id."""
    own, id = _label_by_id(event), event.audioset_id or ""
    return event.label != own and label_key(event.label) not in map(label_key, (own, *audioset_names(id)))


def as_relabelled(event: Event) -> Event:
    """A dog renamed fox loses the dog's id, and an unidentified sound that got a name its description."""
    own_id = None if _is_renamed(event) else event.audioset_id
    description = event.description if event.label == UNIDENTIFIED else ""
    confirmed = event.confirmed or own_id != event.audioset_id or description != event.description
    return event.updated(audioset_id=own_id, description=description, confirmed=confirmed)
