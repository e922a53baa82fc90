"""Events as one Audacity label track."""

from earwitness.export.fields import one_line
from earwitness.timeline import Timeline


def render(timeline: Timeline) -> str:
    return "".join(
        f"{event.start:.6f}\t{event.end:.6f}\t{one_line(event.label)}\n" for event in timeline.events
    )
