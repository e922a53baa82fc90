"""The timeline as JSON, and as JSON Lines for live input."""

import json
from collections.abc import Sequence

from earwitness.captioning.passages import Passage
from earwitness.timeline import Caption, Event, Timeline


def render(timeline: Timeline) -> str:
    return timeline.model_dump_json(indent=2) + "\n"


def render_lines(timeline: Timeline) -> str:
    """Events and captions in the order in which they end, as live input gives them."""
    lines = [(event.end, line(event)) for event in timeline.events]
    for caption in timeline.captions:
        lines.append((caption.end, _caption_line(caption, [timeline.events[at] for at in caption.events])))
    return "".join(text for _, text in sorted(lines, key=lambda entry: entry[0]))


def line(item: Event | Passage) -> str:
    """One JSON object, with its line break."""
    if isinstance(item, Event):
        return _dump({"type": "event", **item.model_dump()})
    return _caption_line(item, item.events)


def _caption_line(caption: Caption | Passage, events: Sequence[Event]) -> str:
    """Each line must make sense alone, so a caption holds its events, not their indices."""
    fields = {name: getattr(caption, name) for name in ("start", "end", "text", "tag")}
    return _dump({"type": "caption", **fields, "events": [event.model_dump() for event in events]})


def _dump(fields: dict[str, object]) -> str:
    return json.dumps(fields, ensure_ascii=False) + "\n"
