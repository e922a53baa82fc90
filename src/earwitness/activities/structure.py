"""What a hierarchy finds."""

from dataclasses import dataclass, field

from earwitness.timeline import Activity, Chapter, Subactivity


@dataclass(frozen=True)
class Structure:
    subactivities: list[Subactivity] = field(default_factory=list)
    activities: list[Activity] = field(default_factory=list)
    chapters: list[Chapter] = field(default_factory=list)
