"""Matches as WAV files, at their source's rate, depth and channels."""

import os
import re
import struct
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import numpy as np

from earwitness.audio.container import open_container, open_parts, reading
from earwitness.audio.media import MediaReader
from earwitness.audio.pieces import PIECE_SECONDS
from earwitness.errors import EarwitnessError, noting_failure
from earwitness.io.writes import make_folder, sweep_partials
from earwitness.search.archive import Archive
from earwitness.search.find import Found, Match
from earwitness.store.guard import Guard
from earwitness.store.locate import Locator
from earwitness.timeline import Part

ROOM_SECONDS = 0.5
LOSSY_BITS = 16  # a lossy codec has no depth of its own
_HEADER = struct.Struct("<4sI4s4sIHHIIHH4sI")
_LARGEST_WAV_BYTES = (1 << 32) - _HEADER.size
_NAME_BYTES = 100


def cut(found: Found, archive: Archive, folder: Path, audio: Path | None = None, force: bool = False) -> int:
    """Write every match, and return how many were. What cannot be is a line in the archive's failures."""
    by_source: dict[str, list[Match]] = defaultdict(list)
    for match in found.matches:
        by_source[match.source].append(match)
    locator, started = Locator(archive.store, [audio] if audio else []), time.time()
    for sighting in archive.seen.values():
        locator.remember(sighting)
    if by_source:
        make_folder(folder)
    guard = Guard(map(Path, archive.seen), force)
    taken: set[str] = set()
    written = 0
    for view, timeline in archive.read([found.views[source] for source in by_source]):
        parts = timeline.parts or [Part(source="", start=0, end=timeline.duration)]
        for match in sorted(by_source[view.entry.name], key=lambda match: (match.start, match.end)):
            archive.on_progress("cutting", len(taken), len(found.matches))
            start, end = (
                max(match.start - ROOM_SECONDS, timeline.start),
                min(match.end + ROOM_SECONDS, timeline.duration),
            )
            places = [place for place, part in enumerate(parts) if part.start < end and start < part.end] or [
                0
            ]
            with noting_failure(archive.notes.failures):
                try:
                    sources = [locator.audio_of(view.entry, place) for place in places]
                except EarwitnessError as error:
                    raise EarwitnessError(f"not cut: {error}") from error
                files = [
                    (Path(source.path), parts[place]) for source, place in zip(sources, places, strict=True)
                ]
                with (
                    guard.replacing(folder / _name(match, taken), sources[0]) as partial,
                    partial.open("wb") as file,
                ):
                    _write(file, files, timeline.channels, start, end)
                written += 1
    if by_source:
        sweep_partials(folder, started)
    return written


def _name(match: Match, taken: set[str]) -> str:
    """`yard_0h00m03.5s_crow-guitar.wav`, which sorts by file and time."""
    minutes, tenths = divmod(round(match.start * 10), 600)
    source, sounds = (
        os.fsencode(re.sub(r"[^\w-]+", "_", text).strip("_-"))[-_NAME_BYTES:].decode(errors="ignore")
        for text in (match.source.removesuffix(PurePosixPath(match.source).suffix), "-".join(match.labels))
    )
    stem = f"{source}_{minutes // 60}h{minutes % 60:02}m{tenths / 10:04.1f}s_{sounds}"
    name, number = f"{stem}.wav", 1
    while name.casefold() in taken:
        name = f"{stem}_{(number := number + 1)}.wav"
    taken.add(name.casefold())
    return name


def _write(
    file: BinaryIO, files: list[tuple[Path, Part]], heard: list[int], start: float, end: float
) -> None:
    """Silence stands for what lies between the parts of a joined recording, or was lost."""
    layout, done = None, 0
    file.write(bytes(_HEADER.size))
    for path, part in files:
        for rate, first, samples in _samples(
            path, heard, max(start - part.start, 0), min(end, part.end) - part.start
        ):
            layout = layout or (rate, len(samples), *_depth(path))
            _, channels, bits, is_float = layout
            if layout[:2] != (rate, len(samples)):
                raise EarwitnessError(f"{path}: not cut at {start:g} s, as its rate or channels change there")
            position = first + round(part.start * rate) - round(start * rate)
            if (position + samples.shape[1]) * channels * bits // 8 > _LARGEST_WAV_BYTES:
                raise EarwitnessError(f"{path}: not cut at {start:g} s, as a WAV file holds at most 4 GB")
            while done < position:
                gap = min(position - done, rate)
                file.write(_encoded(np.zeros((channels, gap), np.float32), bits, is_float))
                done += gap
            file.write(_encoded(samples[:, done - position :], bits, is_float))
            done = max(done, position + samples.shape[1])
    if layout is None:
        raise EarwitnessError(f"{files[0][0]}: not cut at {start:g} s, as it has no sound there")
    rate, channels, bits, is_float = layout
    frame = channels * bits // 8
    file.write(bytes(done * frame % 2))
    size = file.tell() - 8
    file.seek(0)
    form = (16, 3 if is_float else 1, channels, rate, rate * frame, frame, bits)
    file.write(_HEADER.pack(b"RIFF", size, b"WAVE", b"fmt ", *form, b"data", done * frame))


def _samples(path: Path, heard: list[int], start: float, end: float) -> Iterator[tuple[int, int, np.ndarray]]:
    """The rate, the number of the first sample, and (channels, samples), piece by piece."""
    reader = MediaReader(path, ())
    if not set(heard) <= set(reader.channel_numbers):  # they lie on another of the file's tracks
        reader.close()
        reader = MediaReader(path, tuple(heard))
    with closing(reader), closing(reader.pieces(start, PIECE_SECONDS)) as pieces:
        for piece in pieces:
            rate = piece.sample_rate
            first = round(piece.start * rate)
            low, high = max(round(start * rate) - first, 0), max(round(end * rate) - first, 0)
            if (samples := piece.channels[:, low:high]).size:
                yield rate, first + low, samples
            if piece.end >= end:
                return


def _depth(path: Path) -> tuple[int, bool]:
    """The bits of a sample, and whether it is a float."""
    with reading(str(path)), ExitStack() as resources:
        part = next(iter(open_parts(path, str(path), [], resources)))
        stream = resources.enter_context(open_container(part, str(path), [])).streams.best("audio")
        codec: Any = stream.codec_context  # type: ignore[union-attr]
        name, sample, is_lossless = codec.name, codec.format, codec.codec.lossless
    if stated := re.match(r"pcm_([suf])(8|16|24|32|64)", name):
        return int(stated[2]) if stated[1] == "f" else min(int(stated[2]), 32), stated[1] == "f"
    if not is_lossless or sample is None:
        return LOSSY_BITS, False
    return (32, True) if sample.name.startswith(("flt", "dbl")) else (min(sample.bits, 24), False)


def _encoded(samples: np.ndarray, bits: int, is_float: bool) -> bytes:
    if is_float:
        return samples.T.astype(f"<f{bits // 8}").tobytes()
    scale = 2 ** (bits - 1)
    whole = np.clip(np.rint(np.nan_to_num(samples.T.astype(float)) * scale), -scale, scale - 1)
    whole += scale * (bits == 8)  # the one depth that WAV stores unsigned
    return whole.astype("<i4", order="C").view(np.uint8).reshape(-1, 4)[:, : bits // 8].tobytes()
