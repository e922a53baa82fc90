"""Events for a spreadsheet, one a row."""

import csv
import io

from earwitness.export.fields import one_line
from earwitness.timeline import Timeline

HEADER = "source,start,end,label,confidence,audioset_id\r\n"


def render(timeline: Timeline) -> str:
    return HEADER + rows(timeline)


def rows(timeline: Timeline, name: str | None = None) -> str:
    """The rows under HEADER. In a table of many recordings, `name` tells this one from the rest."""
    table = io.StringIO()
    source = _inert(name or timeline.source)
    csv.writer(table).writerows(
        (
            source,
            event.start,
            event.end,
            _inert(event.label),
            event.confidence,
            _inert(event.audioset_id or ""),
        )
        for event in timeline.events
    )
    return table.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that looks like a formula, even a quoted one."""
    text = one_line(text)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
