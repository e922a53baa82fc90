"""Events, recordings and scores as tables: CSV, Audacity, Raven, and what the DCASE scorers read."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, count
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, TextIO

from more_itertools import map_reduce

from earwitness.io.clocks import clock_at, iso, part_at, timecode_at
from earwitness.io.text import csv_text, one_line, tab_field
from earwitness.timeline import UNIDENTIFIED, Event, Part, Slate, Timeline

if TYPE_CHECKING:
    from earwitness.detection.frames import Frames
    from earwitness.ontology.classes import SoundClass

CSV_COLUMNS = (
    *("source", "start", "end", "label", "confidence", "audioset_id"),
    *("clock_start", "clock_end", "timecode", "level_dbfs", "channels", "tracks"),
    *("scene", "take", "notes", "part", "part_start", "description"),
)
RECORDINGS_COLUMNS = ("source", "duration", "clock_start", "clock_end", "text", "sounds", "events")
RAVEN_HEADER = (
    "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)"
    "\tAnnotation\tConfidence\tBegin File\tFile Offset (s)"
)
RATE_WITHOUT_AUDIO = 16000  # No band is known, so a Raven selection spans all frequencies.


def render_csv(timeline: Timeline) -> str:
    rows = []
    for event in timeline.events:
        cells = {"source": timeline.source, **event.model_dump(), **_context(timeline, event)}
        cells["channels"] = "+".join(map(str, event.channels))
        rows.append([cells[column] for column in CSV_COLUMNS])
    return spreadsheet_text([CSV_COLUMNS, *rows])


def event_line(timeline: Timeline, event: Event) -> str:
    """One row of a table in JSON Lines."""
    known = {key: cell for key, cell in _context(timeline, event).items() if cell != ""}
    row = {"type": "event", "source": timeline.source, **event.model_dump(), **known}
    return json.dumps(row, ensure_ascii=False) + "\n"


def render_recordings(timelines: Iterable[Timeline], dialect: str) -> Iterator[str]:
    """The lines of `--recordings-table`: one row for each recording, silent ones included."""
    yield csv_text([RECORDINGS_COLUMNS], dialect)
    for timeline in timelines:
        seconds = map_reduce(timeline.events, lambda event: event.label, lambda event: event.seconds, sum)
        sounds = "; ".join(sorted(seconds, key=lambda label: (label == UNIDENTIFIED, -seconds[label])))
        clocks = (clock_at(timeline, each) for each in (timeline.start, timeline.duration))
        is_clip = len(timeline.captions) == 1 and not timeline.episodes
        text = timeline.captions[0].text if is_clip else timeline.summary
        times = round(timeline.recorded_seconds, 3), *(iso(clock) if clock else "" for clock in clocks)
        yield spreadsheet_text([(timeline.source, *times, text, sounds, len(timeline.events))], dialect)


def _context(timeline: Timeline, event: Event) -> dict[str, str | float]:
    """An event's clock times, timecode, slate and file, as the cells of a table's row."""
    slate = timeline.slate or Slate()
    start, end = (clock_at(timeline, seconds) for seconds in (event.start, event.end))
    part, part_start = part_at(timeline, event.start) if timeline.parts else ("", "")
    channels = event.channels or timeline.channels or sorted(slate.tracks)
    return {
        "clock_start": start.isoformat(timespec="milliseconds") if start else "",
        "clock_end": end.isoformat(timespec="milliseconds") if end else "",
        "timecode": timecode_at(timeline, event.start) or "",
        "tracks": " + ".join(slate.tracks[channel] for channel in channels if channel in slate.tracks),
        **slate.model_dump(exclude={"tracks"}),
        "part": part,
        "part_start": part_start,
    }


def spreadsheet_text(rows: Iterable[Iterable[object]], dialect: str = "excel") -> str:
    """CSV with no cell that a spreadsheet would run as a formula. Quoting alone does not prevent that."""
    return csv_text(([_inert(c) if isinstance(c, str) else c for c in row] for row in rows), dialect)


def _inert(cell: str) -> str:
    return f"'{text}" if (text := one_line(cell)).startswith(("=", "+", "-", "@")) else text


def render_audacity(timeline: Timeline) -> str:
    return "".join(f"{each.start:.6f}\t{each.end:.6f}\t{one_line(each.label)}\n" for each in timeline.events)


def render_dcase(timeline: Timeline) -> str:
    name = tab_field(timeline.source)
    named = (event for event in timeline.events if event.label != UNIDENTIFIED)
    rows = [f"{name}\t{event.start:.3f}\t{event.end:.3f}\t{tab_field(event.label)}" for event in named]
    # A row with a name alone says that the recording was analysed and has no events.
    return "\n".join(["filename\tonset\toffset\tevent_label", *(rows or [f"{name}\t\t\t"])]) + "\n"


def render_raven(timeline: Timeline, audio: Path | None = None) -> str:
    return "".join(render_raven_table([(timeline, audio)], with_paths=audio is not None))


def render_raven_table(
    recordings: Iterable[tuple[Timeline, Path | None]], with_paths: bool = True
) -> Iterator[str]:
    """One table for a sequence of files. Its times run on from file to file; File Offset is within each."""
    yield RAVEN_HEADER + "\tBegin Path" * with_paths + "\n"
    numbers, elapsed = count(1), 0.0
    for timeline, audio in recordings:
        highest_hz = (timeline.sample_rate or RATE_WITHOUT_AUDIO) / 2
        # Raven lays the files of a joined recording end to end, without the gaps between them.
        parts = timeline.parts or [Part(source=timeline.source, start=0, end=timeline.duration)]
        *starts, elapsed = accumulate((part.seconds for part in parts), initial=elapsed)
        origins = {part.source: start for part, start in zip(parts, starts, strict=True)}
        for event in timeline.events:
            source, offset = part_at(timeline, event.start)
            name, begin = PurePath(source).name, origins.get(source, starts[0]) + offset
            file = audio.with_name(name) if audio and timeline.parts else audio
            path = "\t" + one_line(str(file.absolute()) if file else source) if with_paths else ""
            yield (
                f"{next(numbers)}\tSpectrogram 1\t{(event.channels or timeline.channels or [1])[0]}"
                f"\t{begin:.3f}\t{begin + event.seconds:.3f}\t0.0\t{highest_hz:.1f}\t{one_line(event.label)}"
                f"\t{event.confidence:.3f}\t{one_line(name)}\t{offset:.3f}{path}\n"
            )


class ScoreWriter:
    """Frame scores for sed_scores_eval, streamed one row a frame. Each offset is exactly the next onset."""

    def __init__(self, stream: TextIO, classes: Sequence["SoundClass"]) -> None:
        self._stream = stream
        self._row = "%.3f\t%.3f" + "\t%.4f" * len(classes) + "\n"
        self._onset: float | None = None
        stream.write("\t".join(["onset", "offset", *(tab_field(sound.label) for sound in classes)]) + "\n")

    def write(self, frames: "Frames") -> None:
        onset = round(frames.start, 3) if self._onset is None else self._onset
        for number, scores in enumerate(frames.scores.tolist(), 1):
            offset = round(min(frames.start + number * frames.hop_seconds, frames.end), 3)
            if offset > onset:
                self._stream.write(self._row % (onset, offset, *scores))
                onset = offset
        self._onset = onset
