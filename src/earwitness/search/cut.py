"""Matches as WAV files, at their source's rate and depth, with the channels that were described."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import numpy as np
from more_itertools import map_reduce

from earwitness.audio import wav
from earwitness.audio.decode import Recording
from earwitness.audio.media import MediaReader
from earwitness.audio.metadata import read_metadata
from earwitness.errors import EarwitnessError, explained, noting_failure
from earwitness.io.clocks import clock_at, frame_rate_of
from earwitness.io.named_times import without_times
from earwitness.io.writes import make_folder, sweep_partials
from earwitness.search.archive import Archive
from earwitness.search.find import Found, Match
from earwitness.store.guard import Guard
from earwitness.store.locate import Locator
from earwitness.timeline import Part, Slate, Stretch, Timeline

ROOM_SECONDS = 0.5
LOSSY_BITS = 16  # a lossy codec has no depth of its own
_NAME_BYTES = 100

_Files = list[tuple[Path, Part]]
# The sample rate, the place of the first sample in the cut, and the samples, as (channels, samples).
_Block = tuple[int, int, np.ndarray]


def cut(found: Found, archive: Archive, folder: Path, audio: Path | None = None, force: bool = False) -> int:
    """Write every match, and return the number written. Each failure is a line in the archive's notes."""
    locator, started = Locator(archive.store, [audio] if audio else []), time.time()
    if not (by_source := map_reduce(found.matches, lambda match: match.source)):
        return 0
    make_folder(folder)
    guard, taken, written = Guard(map(Path, archive.seen), force), set[str](), 0
    for view, timeline in archive.read([found.views[source] for source in by_source]):
        whole = Part(source="", start=0, end=timeline.duration, timecode=timeline.timecode)
        parts = timeline.parts or [whole]
        for match in sorted(by_source[view.entry.name], key=lambda match: (match.start, match.end)):
            archive.on_progress("cutting", len(taken), len(found.matches))
            start = max(match.start - ROOM_SECONDS, timeline.start)
            end = min(match.end + ROOM_SECONDS, timeline.duration)
            places = [place for place, part in enumerate(parts) if part.start < end and start < part.end]
            with noting_failure(archive.notes.failures):
                with explained("not cut", EarwitnessError):
                    sources = {place: locator.audio_of(view.entry, place) for place in places or [0]}
                files = [(Path(source.path), parts[place]) for place, source in sources.items()]
                stamp = _stamp(timeline, *files[0], start)
                target = folder / _name(match, stamp.clock, taken)
                with guard.replacing(target, sources[min(sources)]) as partial, partial.open("wb") as file:
                    _write(file, files, timeline.channels, (start, end), stamp)
                written += 1
    sweep_partials(folder, started)
    return written


def _stamp(timeline: Timeline, path: Path, part: Part, start: float) -> wav.Stamp:
    """The clock, timecode and slate of a cut that begins at `start`, in the file `path`."""
    rate, source, reference = frame_rate_of(timeline), read_metadata(path), None
    timecode, origin = (part.timecode, part.start) if part.timecode else (timeline.timecode, 0)
    if (frame := rate.frame(timecode or "")) is not None:
        # The file's own time reference is exact to the sample, and the timeline's only to the frame.
        first = (part.timecode and source.time_reference) or frame / rate.exact
        reference = (first + Fraction(start - origin)) % ((rate.frame("24:00:00:00") or 0) / rate.exact)
    slate = source.fields["slate"] or Slate()
    kept = enumerate(timeline.channels, 1)
    tracks = {row: slate.tracks[channel] for row, channel in kept if channel in slate.tracks}
    slate = Slate(scene=slate.scene, take=slate.take, tracks=tracks if timeline.channels else slate.tracks)
    return wav.Stamp(clock_at(timeline, start), reference, rate, slate)


def _name(match: Match, clock: datetime | None, taken: set[str]) -> str:
    """Such as `yard_0h00m03.5s_crow-guitar.wav`, or `SM_20260602_000004_0h00m15.0s_crow.wav` with a clock.

    The source's own time is left out, or it would be read as the cut's.
    """
    minutes, tenths = divmod(round(match.start * 10), 600)
    source = match.source.removesuffix(PurePosixPath(match.source).suffix)
    when = f"{clock:%Y%m%d_%H%M%S%z}" if clock else ""
    offset = f"{minutes // 60}h{minutes % 60:02}m{tenths / 10:04.1f}s"
    stem = "_".join(filter(None, [_safe(source), when, offset, _safe("-".join(match.labels))]))
    name, number = f"{stem}.wav", 1
    while name.casefold() in taken:
        name = f"{stem}_{(number := number + 1)}.wav"
    taken.add(name.casefold())
    return name


def _safe(text: str) -> str:
    """The text as part of a file name: short, with no time in it and no special characters."""
    plain = without_times(re.sub(r"[^\w-]+", "_", without_times(text))).strip("_-")
    return os.fsencode(plain)[-_NAME_BYTES:].decode(errors="ignore")


def _write(file: BinaryIO, files: _Files, channels: list[int], stretch: Stretch, stamp: wav.Stamp) -> None:
    """Silence fills the gaps between the parts of a joined recording, and any audio that was lost."""
    form, done, refusal = None, 0, f"{files[0][0]}: not cut at {stretch[0]:g} s"
    for rate, position, samples in _samples(files, channels, *stretch):
        if form is None:
            form = wav.SampleFormat(rate, len(samples), *_depth(files[0][0], channels))
            file.write(wav.header(form, 0, stamp))
        if (form.rate, form.channels) != (rate, len(samples)):
            raise EarwitnessError(f"{refusal}, as its rate or channels change there")
        if (position + samples.shape[1]) * form.frame_bytes > wav.LARGEST_DATA_BYTES:
            raise EarwitnessError(f"{refusal}, as a WAV file holds at most 4 GB")
        for at in range(done, position, rate):
            file.write(form.encode(np.zeros((form.channels, min(position - at, rate)), np.float32)))
        file.write(form.encode(samples[:, max(done - position, 0) :]))
        done = max(done, position + samples.shape[1])
    if form is None:
        raise EarwitnessError(f"{refusal}, as it has no sound there")
    file.write(bytes(done * form.frame_bytes % 2))
    file.seek(0)
    file.write(wav.header(form, done, stamp))


def _samples(files: _Files, channels: list[int], start: float, end: float) -> Iterator[_Block]:
    for path, part in files:
        begins, ends = max(start - part.start, 0), min(end, part.end) - part.start
        with Recording(path, channel=tuple(channels), start=begins, end=ends) as recording:
            for piece in recording.pieces():
                rate, first = piece.sample_rate, round(piece.start * piece.sample_rate)
                low, high = (max(round(second * rate) - first, 0) for second in (begins, ends))
                if (samples := piece.channels[:, low:high]).size:
                    yield rate, first + low + round(part.start * rate) - round(start * rate), samples


def _depth(path: Path, channels: list[int]) -> tuple[int, bool]:
    """The bits of a sample, and whether it is a float."""
    with closing(MediaReader(path, tuple(channels))) as reader:
        codec = reader.tracks.codec
        name, sample, is_lossless = codec.name, codec.format, codec.codec.lossless
    if stated := re.match(r"pcm_([suf])(8|16|24|32|64)", name):
        return int(stated[2]) if stated[1] == "f" else min(int(stated[2]), 32), stated[1] == "f"
    if not is_lossless or sample is None:
        return LOSSY_BITS, False
    return (32, True) if sample.name.startswith(("flt", "dbl")) else (min(sample.bits, 24), False)
