"""Events as the DCASE scorers read them."""

from earwitness.export.fields import tab_field
from earwitness.timeline import Timeline


def render(timeline: Timeline) -> str:
    name = tab_field(timeline.source)
    rows = [
        f"{name}\t{event.start:.3f}\t{event.end:.3f}\t{tab_field(event.label)}" for event in timeline.events
    ]
    # A row with a name alone says that the recording was heard and held nothing.
    return "\n".join(["filename\tonset\toffset\tevent_label", *(rows or [f"{name}\t\t\t"])]) + "\n"
