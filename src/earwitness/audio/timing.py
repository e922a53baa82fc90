"""Gives a timeline its clock, timecode and slate: those of its files, under the user's settings."""

from collections import defaultdict
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from earwitness.audio.decode import open_recording
from earwitness.audio.metadata import Metadata, read_metadata
from earwitness.audio.sources import Joined, Source, all_channels, first_file
from earwitness.errors import EarwitnessError
from earwitness.io.clocks import iso, with_clock
from earwitness.io.named_times import time_in_name
from earwitness.io.zones import comes_twice, settle
from earwitness.timeline import Timeline


def with_metadata(timeline: Timeline, source: Source | None, **flags: Any) -> Timeline:
    """`flags` are those of `with_clock`. A frame rate among them is used only where the file has none."""
    path = first_file(source) if source else None
    metadata = read_in_zone(path, flags.pop("frame_rate", None), flags.get("timezone"))
    changes = metadata.fields | {"warnings": timeline.warnings + metadata.warnings}
    if source and isinstance(joined := all_channels(source), Joined) and joined.clocks:
        changes["parts"] = [
            part.model_copy(update={"recorded_at": clock, "timecode": timecode})
            for part, clock, timecode in zip(timeline.parts, joined.clocks, joined.timecodes, strict=False)
        ]
    return with_clock(timeline.model_copy(update=changes), **flags)


def read_in_zone(path: Path | None, frame_rate: str | float | None, zone: str | None) -> Metadata:
    """A file's metadata. If its clock time comes twice in the zone, the files beside it may settle which."""
    metadata = read_metadata(path, frame_rate)
    if path and zone and (clock := metadata.clock) and comes_twice(clock, zone):
        with suppress(OSError):
            folder = path.absolute().parent
            settled = _settled(folder, path.suffix, clock.date(), zone, folder.stat().st_mtime_ns)
            metadata.fields["recorded_at"] = iso(settled.get(path.name, clock))
    return metadata


@lru_cache(maxsize=8)
def _settled(folder: Path, ending: str, day: date, zone: str, _modified_ns: int) -> dict[str, datetime]:
    """The starts of a folder's files in the repeated hour of that day, by name."""
    recorders: dict[object, dict[str, tuple[datetime, float]]] = defaultdict(dict)
    for path in sorted(folder.iterdir()):
        if path.suffix != ending or ((named := time_in_name(path)) and abs((named.date() - day).days) > 1):
            continue
        metadata = read_metadata(path)
        if metadata.clock and abs((metadata.clock.date() - day).days) <= 1 and path.is_file():
            with suppress(EarwitnessError), open_recording(path) as recording:
                recorders[metadata.recorder][path.name] = metadata.clock, recording.expected_seconds or 0.0
    settled = ((list(files), settle(list(files.values()), zone)) for files in recorders.values())
    return {names[index]: start for names, starts in settled for index, start in starts.items()}
