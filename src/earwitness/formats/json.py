"""The timeline as JSON and as JSON Lines, and the timelines in the lines that live input wrote."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from earwitness.errors import EarwitnessError, explained
from earwitness.io.clocks import clock_at, iso
from earwitness.io.text import counted
from earwitness.timeline import Caption, Event, Filter, Timeline, Utterance, by_onset

if TYPE_CHECKING:
    from earwitness.captioning.passages import Passage

_LONGEST_LINE_BYTES = 1 << 20
_LATEST_LINE_SECONDS = 60.0  # no line is written later than this after its end


def render(timeline: Timeline) -> str:
    return timeline.model_dump_json(indent=2) + "\n"


def render_lines(timeline: Timeline) -> str:
    """Events, captions and speech in the order in which they end, as live input gives them."""
    items: list[Event | Utterance | Caption] = [*timeline.events, *timeline.transcript, *timeline.captions]
    return "".join(item_line(item, timeline) for item in sorted(items, key=lambda item: item.end))


def item_line(item: "Event | Utterance | Caption | Passage", timeline: Timeline) -> str:
    """Each line must make sense alone, so a caption holds its events, not their indices."""
    if isinstance(item, Event | Utterance):
        return line("event" if isinstance(item, Event) else "speech", item.model_dump(), timeline)
    events = [timeline.events[each] if isinstance(each, int) else each for each in item.events]
    fields = {name: getattr(item, name) for name in ("start", "end", "text", "tag")}
    return line("caption", fields | {"events": [event.model_dump() for event in events]}, timeline)


def line(kind: str, fields: dict[str, Any], timeline: Timeline) -> str:
    """One JSON object, with the clock of its `start` and a line break."""
    began = clock_at(timeline, fields["start"])
    return json.dumps({"type": kind, **fields, "clock": began and iso(began)}, ensure_ascii=False) + "\n"


def is_live_log(path: Path) -> bool:
    """Only live input writes onsets and statuses. `-f jsonl` repeats a timeline that is known otherwise."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return bool(re.search(rb'{"type": "(onset|status)"', file.read(1 << 16)))
    return False


def read_log(path: Path, warnings: list[str]) -> Iterator[Timeline]:
    """A timeline for each run that was logged. The log may still be growing, or have been cut short."""
    run: list[dict[str, Any]] = []
    latest, damaged = 0.0, 0
    with explained(f"{path}: cannot read", OSError), path.open("rb") as file:
        while text := file.readline(_LONGEST_LINE_BYTES):
            try:
                if not (fields := _parsed(text)):
                    continue
            except (ValueError, KeyError, TypeError, OverflowError):
                damaged += bool(text.strip()) and text.endswith(b"\n")
                continue
            if run and _begins_run(fields, run[-1], latest):
                yield _timeline(run, path)
                run, latest = [], 0.0
            run.append(fields)
            latest = max(latest, fields["end"])
    if damaged and not run:
        raise EarwitnessError(f"{path}: these are not the JSON lines that `earwitness describe -` writes")
    if damaged:
        warnings.append(f"{path}: passed over {counted(damaged, 'line')} that could not be read")
    if run:
        yield _timeline(run, path)


def _parsed(text: bytes) -> dict[str, Any] | None:
    """A line's fields, with its `item` and the clock of second 0 as `origin`. Captions add nothing."""
    fields = json.loads(text)
    if (kind := fields["type"]) not in ("event", "onset", "speech", "status"):
        return None
    fields["end"] = float(fields.get("end", fields["start"]))
    if not 0 <= fields["start"] <= fields["end"]:
        raise ValueError
    clock = fields.get("clock") or fields.get("clock_start")
    fields["origin"] = datetime.fromisoformat(clock) - timedelta(seconds=fields["start"]) if clock else None
    if kind != "status":
        fields["item"] = (Utterance if kind == "speech" else Event).model_validate(fields)
    fields["filter"] = fields.get("filter") and Filter.model_validate(fields["filter"])
    return fields


def _begins_run(fields: dict[str, Any], before: dict[str, Any], latest: float) -> bool:
    if before.get("ended") or fields.get("source") != before.get("source"):
        return True
    one, other = fields["origin"], before["origin"]
    if one and other and bool(one.tzinfo) == bool(other.tzinfo):
        return abs((one - other).total_seconds()) > 1
    return one != other or fields["end"] < latest - _LATEST_LINE_SECONDS


def _timeline(run: Sequence[dict[str, Any]], path: Path) -> Timeline:
    def items(kind: str) -> list[Any]:
        return [fields["item"] for fields in run if fields["type"] == kind]

    duration, events = max(fields["end"] for fields in run), items("event")
    status = next((fields for fields in run if fields["type"] == "status"), {})
    # A sound with only an onset was still going on when the log was read, unless a later status denies it.
    going_on: dict[str, Event] = {}
    for fields in run:
        if fields["type"] == "onset":
            going_on[fields["label"]] = fields["item"].updated(end=duration)
        elif fields["type"] == "event":
            going_on.pop(fields["label"], None)
        elif fields["type"] == "status":
            going_on = {label: going_on[label] for label in going_on if label in fields.get("sounding", ())}
    events += going_on.values()
    # Copies of a live log begin alike. Other lines repeat a timeline, and are matched with it by name.
    is_live = bool(status or items("onset"))
    return Timeline(
        source=str(run[0].get("source") or (path.name if is_live or "." not in path.stem else path.stem)),
        recording_id=hashlib.sha256(repr(run[0]).encode()).hexdigest()[:32] if is_live else None,
        start=min(fields["start"] for fields in run) if status else 0.0,
        duration=duration,
        filter=status.get("filter"),
        timezone=str(status.get("timezone") or "") or None,
        recorded_at=run[0]["origin"] and iso(run[0]["origin"]),
        clock_source=run[0]["origin"] and "the log",
        events=by_onset(events),
        transcript=sorted(items("speech"), key=lambda said: said.start),
    )
