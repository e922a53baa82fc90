"""The chunks of WAV and its relatives: where the samples lie, and the recorder's notes around them."""

import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from earwitness.io.reading import decode

ReadAt = Callable[[int, int], bytes]  # (offset, size)

LARGEST_NOTE_BYTES = 1 << 24
CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
# What SoX, arecord and FFmpeg write in place of a length that they do not know.
PLACEHOLDER_SIZES = (range(0x7F000000, 0x7F000010), range(0x7FFF0000, 0x80000001), range(0xFFFF0000, 1 << 32))
# FFmpeg's names for plain samples, by WAV's format tag and bits.
RAW_FORMATS = {
    (1, 8): "u8",
    (1, 16): "s16le",
    (1, 24): "s24le",
    (1, 32): "s32le",
    (3, 32): "f32le",
    (3, 64): "f64le",
    (6, 8): "alaw",
    (7, 8): "mulaw",
}
EXTENSIBLE = 0xFFFE
# The start of a `bext` chunk (EBU Tech 3285): description, originator, date, time, samples since midnight.
BEXT = struct.Struct("<256s32s32x10s8sQ")


class Chunk(NamedTuple):
    """`offset` and `size` are those of its contents; the next chunk begins at `end`."""

    name: bytes
    offset: int
    size: int
    end: int


class Layout(NamedTuple):
    """A family of chunked files: its signature, the offset of its first chunk, and a chunk's heading."""

    signature: re.Pattern[bytes]
    first: int
    heading: struct.Struct
    alignment: int = 1
    counts_heading: bool = False

    def chunk(self, read: ReadAt, offset: int) -> Chunk | None:
        length = self.heading.size
        if len(heading := read(offset, length)) < length:
            return None
        name, size = self.heading.unpack(heading)
        size = max(0, size - length * self.counts_heading)
        return Chunk(name, offset + length, size, offset + length + size + -size % self.alignment)

    def notes(self, read: ReadAt, offset: int) -> Iterator[Chunk]:
        """The chunks from `offset` on, for as long as they look like metadata and not like samples."""
        while (chunk := self.chunk(read, offset)) and not self.signature.match(read(offset, 16)):
            if not CHUNK_NAME.match(chunk.name) or chunk.size >= LARGEST_NOTE_BYTES:
                return
            yield chunk
            offset = chunk.end


WAV = Layout(re.compile(rb"(?s)(?:RIFF|RF64|BW64)....WAVE"), 12, struct.Struct("<4sI"), 2)
W64 = Layout(re.compile(rb"riff\x2e\x91\xcf\x11\xa5\xd6"), 40, struct.Struct("<4s12xQ"), 8, True)
AIFF = Layout(re.compile(rb"(?s)FORM....AIF[FC]"), 12, struct.Struct(">4sI"), 2)
CAF = Layout(re.compile(rb"caff\x00\x01\x00\x00"), 8, struct.Struct(">4sQ"))


class Header(NamedTuple):
    """`chunks` are those before the samples, by name, and `data` is the chunk of samples.

    The header `is_open_ended` if the size of `data` is a placeholder.
    """

    layout: Layout
    chunks: dict[bytes, Chunk]
    data: Chunk
    is_open_ended: bool
    wav_format: bytes

    @property
    def raw_format(self) -> tuple[str | None, int, int]:
        """FFmpeg's name for the sample format (None unless it is PCM in a WAV), the rate and the channels."""
        tag, channels, rate, _, block_bytes = struct.unpack_from("<HHIIH", self.wav_format.ljust(14, b"\0"))
        if tag == EXTENSIBLE:
            tag = int.from_bytes(self.wav_format[24:26], "little")
        return RAW_FORMATS.get((tag, 8 * block_bytes // max(channels, 1))), rate, channels


def read_header(read: ReadAt, start: int = 0) -> Header | None:
    """The header of a WAV, RF64, W64, AIFF or CAF file at `start`. No sample is read."""
    opening = read(start, 12)
    if not (layout := next((one for one in (WAV, W64, AIFF, CAF) if one.signature.match(opening)), None)):
        return None
    offset, chunks = start + layout.first, {}
    while (chunk := layout.chunk(read, offset)) and chunk.name not in (b"data", b"SSND"):
        chunks[chunk.name], offset = chunk, chunk.end
        if offset - start > LARGEST_NOTE_BYTES:
            return None
    wav_format = contents(read, chunks.get(b"fmt "))
    if not chunk or (layout in (WAV, W64) and len(wav_format) < 16):
        return None
    size = chunk.size
    is_open_ended = layout in (WAV, AIFF) and any(size in sizes for sizes in PLACEHOLDER_SIZES)
    if b"ds64" in chunks and (size := int.from_bytes(contents(read, chunks[b"ds64"])[8:16], "little")):
        chunk, is_open_ended = chunk._replace(size=size, end=chunk.offset + size + size % 2), False
    return Header(layout, chunks, chunk, is_open_ended or chunk.size >= 1 << 62, wav_format)


def contents(read: ReadAt, chunk: Chunk | None) -> bytes:
    return read(chunk.offset, chunk.size) if chunk else b""


def guano_fields(text: bytes) -> dict[str, str]:
    """The fields of a `guan` chunk, in which bat and bird recorders write their metadata."""
    lines = (line.partition(":") for line in decode(text)[0].strip("\0").splitlines())
    return {key.strip(): value.strip() for key, _, value in lines}
