"""One JSON object a line, for live input. A line stands alone, so a caption carries its own events."""

import json
from collections.abc import Sequence
from typing import Protocol

from earwitness.timeline import Event, Timeline


class Telling(Protocol):
    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...
    @property
    def text(self) -> str: ...
    @property
    def tag(self) -> int: ...
    @property
    def events(self) -> Sequence[Event]: ...


def line(item: Event | Telling) -> str:
    """One line, with its line break."""
    if isinstance(item, Event):
        return _dump({"type": "event", **item.model_dump()})
    return _caption_line(item.start, item.end, item.text, item.tag, item.events)


def render(timeline: Timeline) -> str:
    """Events and captions in the order in which they end, as live input gives them."""
    lines = [(event.end, line(event)) for event in timeline.events]
    for told in timeline.captions:
        events = [timeline.events[index] for index in told.events]
        lines.append((told.end, _caption_line(told.start, told.end, told.text, told.tag, events)))
    return "".join(text for _, text in sorted(lines, key=lambda entry: entry[0]))


def _caption_line(start: float, end: float, text: str, tag: int, events: Sequence[Event]) -> str:
    rests_on = [event.model_dump() for event in events]
    return _dump(
        {"type": "caption", "start": start, "end": end, "text": text, "tag": tag, "events": rests_on}
    )


def _dump(fields: dict[str, object]) -> str:
    return json.dumps(fields, ensure_ascii=False) + "\n"
