"""The chunks of WAV and its relatives: reading a header, and writing a Broadcast WAV with its clock."""

import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from html import escape
from typing import NamedTuple

import numpy as np

from earwitness.io.clocks import DEFAULT_RATE, FrameRate, iso
from earwitness.io.reading import decode
from earwitness.io.text import one_line
from earwitness.timeline import Slate

ReadAt = Callable[[int, int], bytes]  # (offset, size)

LARGEST_NOTE_BYTES = 1 << 24
CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
# What SoX, arecord and FFmpeg write in place of a length that they do not know.
PLACEHOLDER_SIZES = (range(0x7F000000, 0x7F000010), range(0x7FFF0000, 0x80000001), range(0xFFFF0000, 1 << 32))
# FFmpeg's names for plain samples, by WAV's format tag and bits.
RAW_FORMATS = {
    1: {8: "u8", 16: "s16le", 24: "s24le", 32: "s32le"},
    3: {32: "f32le", 64: "f64le"},
    6: {8: "alaw"},
    7: {8: "mulaw"},
}
EXTENSIBLE = 0xFFFE
# The start of a `bext` chunk (EBU Tech 3285): description, originator, date, time, samples since midnight.
BEXT = struct.Struct("<256s32s32x10s8sQ")

LARGEST_DATA_BYTES = (1 << 32) - (1 << 16)  # The sizes have 32 bits, and the header needs some room.
_BEXT_BYTES = 602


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
        return RAW_FORMATS.get(tag, {}).get(8 * block_bytes // max(channels, 1)), rate, channels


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


class SampleFormat(NamedTuple):
    rate: int
    channels: int
    bits: int
    is_float: bool

    @property
    def frame_bytes(self) -> int:
        return self.channels * self.bits // 8

    def encode(self, samples: np.ndarray) -> bytes:
        """samples: (channels, samples), with full scale at 1."""
        if self.is_float:
            return samples.T.astype(f"<f{self.bits // 8}").tobytes()
        scale = 2 ** (self.bits - 1)
        whole = np.clip(np.rint(np.nan_to_num(samples.T.astype(float)) * scale), -scale, scale - 1)
        whole += scale * (self.bits == 8)  # WAV stores 8-bit samples unsigned.
        return whole.astype("<i4", order="C").view(np.uint8).reshape(-1, 4)[:, : self.bits // 8].tobytes()


@dataclass(frozen=True)
class Stamp:
    """What a file says of its first sample. `time_reference` is its timecode in seconds since midnight."""

    clock: datetime | None = None
    time_reference: Fraction | None = None
    frame_rate: FrameRate = DEFAULT_RATE
    slate: Slate | None = None


def mono_wav(samples: np.ndarray, rate: int) -> bytes:
    """A plain 16-bit file of one channel."""
    form = SampleFormat(rate, channels=1, bits=16, is_float=False)
    return header(form, len(samples), Stamp()) + form.encode(samples[None])


def header(form: SampleFormat, frames: int, stamp: Stamp) -> bytes:
    """All that comes before the samples. Its length does not depend on the number of `frames`."""
    rate, channels, bits, is_float = form
    size, width = frames * form.frame_bytes, form.frame_bytes
    format_tag = 3 if is_float else 1
    chunks = {b"fmt ": struct.pack("<HHIIHH", format_tag, channels, rate, rate * width, width, bits)}
    if stamp.clock or stamp.time_reference is not None:
        day, _, time = (stamp.clock.isoformat() if stamp.clock else "").encode().partition(b"T")
        samples = round((stamp.time_reference or 0) * rate)
        chunks[b"bext"] = BEXT.pack(b"", b"earwitness", day, time, samples).ljust(_BEXT_BYTES, b"\0")
    if stamp.clock and (stamp.clock.tzinfo or stamp.clock.microsecond):  # BWF has a field for neither.
        chunks[b"guan"] = f"GUANO|Version: 1.0\nTimestamp: {iso(stamp.clock)}\n".encode()
    if stamp.time_reference is not None or stamp.slate not in (None, Slate()):
        chunks[b"iXML"] = _ixml(stamp).encode()
    # Some readers do not expect a padding byte, so text is padded within its chunk.
    padded = {name: content + b"\n" * (len(content) % 2) for name, content in chunks.items()}
    body = b"".join(struct.pack("<4sI", name, len(content)) + content for name, content in padded.items())
    total = len(body) + 12 + size + size % 2
    return struct.pack("<4sI4s", b"RIFF", total, b"WAVE") + body + struct.pack("<4sI", b"data", size)


def _ixml(stamp: Stamp) -> str:
    slate, (exact, drop) = stamp.slate or Slate(), stamp.frame_rate
    fields = f"<SCENE>{_escaped(slate.scene)}</SCENE><TAKE>{_escaped(slate.take)}</TAKE>"
    if stamp.time_reference is not None:
        rate = f"<TIMECODE_RATE>{exact.numerator}/{exact.denominator}</TIMECODE_RATE>"
        fields += f"<SPEED>{rate}<TIMECODE_FLAG>{'DF' if drop else 'NDF'}</TIMECODE_FLAG></SPEED>"
    track = "<CHANNEL_INDEX>{0}</CHANNEL_INDEX><INTERLEAVE_INDEX>{0}</INTERLEAVE_INDEX><NAME>{1}</NAME>"
    tracks = "".join(f"<TRACK>{track.format(n, _escaped(name))}</TRACK>" for n, name in slate.tracks.items())
    return f'<?xml version="1.0" encoding="UTF-8"?><BWFXML>{fields}<TRACK_LIST>{tracks}</TRACK_LIST></BWFXML>'


def _escaped(text: str) -> str:
    return escape(one_line(text), quote=False)
