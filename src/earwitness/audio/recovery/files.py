"""Splits a file into the recordings that were concatenated in it, and repairs wrong lengths in headers."""

import os
import re
import struct
from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from typing import Any, BinaryIO

from earwitness.audio.recovery import recorders
from earwitness.audio.wav import AIFF, CAF, W64, WAV, Header, Layout, ReadAt, contents, read_header

Span = bytes | range | int  # literal bytes, a range of the file, or a number of zero bytes

SCAN_BYTES = 1 << 20
# A file that does not name AudioMoth is searched only this far for the marker of a skipped stretch.
FIRST_SKIP_BYTES = 1 << 24
LEAST_UNSTATED_BYTES = 1024
TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")
UNFINISHED = "The file holds more audio than its header says, as after a power cut; all was read."
TRUNCATED = "The file is truncated: it is shorter than its header says. What is there was read."

OGG, OGG_LATER_PAGE = re.compile(rb"OggS\x00\x02"), re.compile(rb"OggS\x00[\x00\x01\x04]")
FLAC = re.compile(rb"fLaC[\x00\x80]\x00\x00\x22")
MP4 = re.compile(rb"(?s)....ftyp")
MATROSKA = re.compile(rb"\x1a\x45\xdf\xa3")
ASF = Layout(re.compile(rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11"), 0, struct.Struct("<16sQ"), 1, True)
AVI = Layout(re.compile(rb"(?s)RIFF....AVI "), 0, WAV.heading, 2)
SIGNATURES = (OGG, FLAC, MP4, MATROSKA, *(layout.signature for layout in (WAV, W64, AIFF, CAF, ASF, AVI)))


def file_parts(file: BinaryIO, warnings: list[str]) -> list[Any]:
    """A seekable file for each recording in it. An ordinary file is returned as it is."""
    size, read = file.seek(0, os.SEEK_END), partial(read_at, file)
    start, parts = 0, []
    while start < size:
        spans: list[Span] | None = None
        if header := read_header(read, start):
            named = str(getattr(file, "name", "")).upper().endswith("T.WAV")
            spans, end = _mended(read, header, range(start, size), named, warnings)
        else:
            end = _next_recording(read, start, size)
        is_whole = not spans and (start, end) == (0, size)
        parts.append(file if is_whole else Spliced(read, spans or [range(start, end)]))
        start = end
    return parts


def open_ended_wav(header: Header) -> bytes:
    """A WAV header with the same sample format and no length, so that FFmpeg reads to the file's end."""
    described = header.wav_format + bytes(len(header.wav_format) % 2)
    size = struct.pack("<I", len(described))
    return b"RIFF\xff\xff\xff\xffWAVEfmt " + size + described + b"data\xff\xff\xff\xff"


def begins_recording(opening: bytes) -> bool:
    return any(signature.match(opening) for signature in SIGNATURES)


def holds_samples(after_data: bytes) -> bool:
    """Whether the bytes that follow the stated length are more audio, and not tags or padding."""
    is_tag = after_data.startswith(TAGS) or after_data.startswith(TAGS, 1)
    return len(after_data) >= LEAST_UNSTATED_BYTES and not is_tag


def after_samples(read: ReadAt, header: Header) -> int:
    """Where the next chunk or recording would begin. Some programs leave out the padding before it."""
    unpadded = header.data.offset + header.data.size
    is_there = any(header.layout.notes(read, unpadded)) or begins_recording(read(unpadded, 16))
    return unpadded if is_there else header.data.end


def _mended(
    read: ReadAt, header: Header, rest: range, is_triggered: bool, warnings: list[str]
) -> tuple[list[Span] | None, int]:
    """Repair the recording at the start of `rest`.

    Returns the spans to read in its place (None if it needs no repair), and the offset of its end.
    """
    data, stated_end = header.data, min(header.data.offset + header.data.size, rest.stop)
    after = rest.stop if header.is_open_ended or data.end >= rest.stop else after_samples(read, header)
    notes = list(header.layout.notes(read, after))
    chunks = header.chunks | {chunk.name: chunk for chunk in notes}
    warnings += recorders.time_expansion(contents(read, chunks.get(b"guan")))
    is_cut = not header.is_open_ended and data.offset + data.size > rest.stop
    end = min(notes[-1].end if notes else after, rest.stop)
    following = read(end, LEAST_UNSTATED_BYTES)
    is_stale = not notes and holds_samples(following) and not begins_recording(following)
    if is_stale or is_cut or header.is_open_ended:
        end = _find(read, header.layout.signature, data.offset, rest.stop)
        if not header.is_open_ended:
            warnings.append(UNFINISHED if end > stated_end else TRUNCATED)
        stated_end = end
    elif following and not begins_recording(following):
        end = _find(read, header.layout.signature, end, rest.stop)
    samples, is_unstated = range(data.offset, stated_end), is_stale or header.is_open_ended
    if recorders.may_skip(header):
        is_triggered = is_triggered or b"AudioMoth" in read(rest.start, 512)
        if expanded := _expanded(read, samples, rest.start, is_triggered):
            warnings.append(recorders.SKIPPED)
            return [open_ended_wav(header), *expanded], end
    if not is_unstated:
        return None, end
    if header.wav_format:
        return [open_ended_wav(header), samples], end
    return [_restated(read, header, rest.start, len(samples)), samples], end


def _restated(read: ReadAt, header: Header, start: int, size: int) -> bytes:
    """The header of a CAF or AIFF file, rewritten to state `size` bytes of samples."""
    head = bytearray(read(start, header.data.offset - start))
    if header.layout is CAF:
        head[-8:] = struct.pack(">Q", size)
        return bytes(head)
    head[4:8], head[-4:] = (min(length, 0xFFFFFFFF).to_bytes(4) for length in (len(head) - 8 + size, size))
    if common := header.chunks.get(b"COMM"):  # Its count of samples is wrong too.
        head[common.offset - start + 2 : common.offset - start + 6] = bytes(4)
    return bytes(head)


def _expanded(read: ReadAt, samples: range, start: int, is_triggered: bool) -> list[Span]:
    """The samples with silence for the stretches that an AudioMoth skipped. Empty if it skipped none."""
    spans: list[Span] = []
    done = samples.start
    for offset in range(start, samples.stop, SCAN_BYTES):
        if not spans and not is_triggered and offset - start >= FIRST_SKIP_BYTES:
            break
        for at, size in recorders.skips(read(offset, min(SCAN_BYTES, samples.stop - offset)), offset - start):
            spans += [range(done, start + at), size]
            done = start + at + recorders.BLOCK_BYTES
    return spans and [*spans, range(done, samples.stop)]


def _next_recording(read: ReadAt, start: int, size: int) -> int:
    opening = read(start, 16)
    if OGG.match(opening):  # A recording begins with one first page for each of its streams.
        return _find(read, OGG, _find(read, OGG_LATER_PAGE, start, size), size)
    if FLAC.match(opening):
        return _find(read, FLAC, start + 1, size)
    return next((end for end in _box_ends(read, start, size) if begins_recording(read(end, 16))), size)


def _box_ends(read: ReadAt, offset: int, size: int) -> Iterator[int]:
    """The ends of the outermost boxes of an MP4, Matroska, ASF or AVI file."""
    opening = read(offset, 16)
    layout = next((one for one in (ASF, AVI) if one.signature.match(opening)), None)
    while len(head := read(offset, 16)) == 16:
        if layout and (chunk := layout.chunk(read, offset)):
            length = chunk.end - offset if chunk.size else 0
        elif MP4.match(opening):
            length = int.from_bytes(head[8:] if head[:4] == b"\0\0\0\1" else head[:4])
        elif MATROSKA.match(opening) and head[4]:
            width = 9 - head[4].bit_length()
            length = 4 + width + int.from_bytes(head[4 : 4 + width]) % (1 << 7 * width)
        else:
            return
        if length < 8 or (offset := offset + length) >= size:
            return
        yield offset


def _find(read: ReadAt, signature: re.Pattern[bytes], start: int, size: int) -> int:
    for offset in range(start, size, SCAN_BYTES):
        if match := signature.search(read(offset, SCAN_BYTES + 16)):
            return offset + match.start()
    return size


def read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


class Spliced:
    """Spans laid end to end, as a seekable file."""

    def __init__(self, read: ReadAt, spans: list[Span]) -> None:
        self._read, self._spans, self._position = read, spans, 0
        self._starts = [0, *accumulate(span if isinstance(span, int) else len(span) for span in spans)]

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._starts[-1])[whence])
        return self._position

    def read(self, size: int = SCAN_BYTES) -> bytes:
        if (index := bisect_right(self._starts, self._position) - 1) == len(self._spans):
            return b""
        span, at = self._spans[index], self._position - self._starts[index]
        size = min(size, self._starts[index + 1] - self._position)
        self._position += size
        if isinstance(span, range):
            return self._read(span.start + at, size)
        return bytes(size) if isinstance(span, int) else span[at : at + size]
