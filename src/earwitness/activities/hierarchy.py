"""The levels above events: steps, activities and chapters."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from earwitness.activities.chapters import find_chapters
from earwitness.errors import EarwitnessError, needs_extra
from earwitness.timeline import Activity, Chapter, Event, Subactivity

if TYPE_CHECKING:
    from earwitness.audio.decode import Source


@dataclass(frozen=True)
class Structure:
    subactivities: list[Subactivity] = field(default_factory=list)
    activities: list[Activity] = field(default_factory=list)
    chapters: list[Chapter] = field(default_factory=list)


class Hierarchy(Protocol):
    name: str

    def build(
        self, events: Sequence[Event], duration: float, audio: "Source | None" = None, *, start: float = 0.0
    ) -> Structure:
        """The structure of the recording from `start` to `duration` seconds, as a player shows them."""


class ChaptersOnly:
    name = "none"

    def build(
        self, events: Sequence[Event], duration: float, audio: "Source | None" = None, *, start: float = 0.0
    ) -> Structure:
        return Structure(chapters=find_chapters(events, duration, start))


def load_hierarchy(name: str | Path = "built-in") -> Hierarchy:
    """`name` is built-in, none, or a folder made by `earwitness train`."""
    if name in ("built-in", "none"):
        return ChaptersOnly()
    folder = Path(name)
    if not folder.is_dir():
        raise EarwitnessError(f"{name}: a hierarchy is built-in, none, or a folder made by earwitness train")
    with needs_extra("train", f"the model in {folder}"):
        from earwitness.training.multiact import runtime

        return runtime.load_hierarchy(folder)
