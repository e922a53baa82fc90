"""The WAV header, which a recorder finishes last, and never on a pipe or with a dead battery."""

import re
import struct
from collections.abc import Callable
from dataclasses import dataclass

LONGEST_HEADER_BYTES = 1 << 24
# What SoX, arecord and FFmpeg write in place of a length that they do not know.
PLACEHOLDER_SIZES = (range(0x7FFF0000, 0x80000001), range(0xFFFF0000, 0x100000000))
TRAILER = re.compile(rb"[A-Za-z_][\w ]{3}...\x00|RIFF|ID3|TAG|APETAGEX", re.DOTALL)
INTEGER, FLOAT, EXTENSIBLE = 1, 3, 0xFFFE
RAW_FORMATS = {
    (INTEGER, 8): "u8",
    (INTEGER, 16): "s16le",
    (INTEGER, 24): "s24le",
    (INTEGER, 32): "s32le",
    (FLOAT, 32): "f32le",
    (FLOAT, 64): "f64le",
}


@dataclass(frozen=True)
class WavHeader:
    """`data_bytes` is None for a placeholder. `raw_format` is FFmpeg's name for plain samples."""

    data_offset: int
    data_bytes: int | None
    sample_rate: int
    channels: int
    raw_format: str | None


def read_header(read: Callable[[int], bytes]) -> WavHeader | None:
    """Read up to the first sample and no further. None for anything but a WAV file."""
    riff = read(12)
    if riff[:4] != b"RIFF" or riff[8:] != b"WAVE":
        return None
    offset, described = 12, b""
    while len(chunk := read(8)) == 8:
        name, size = struct.unpack("<4sI", chunk)
        if name == b"data":
            return _header(described, offset + 8, size) if len(described) >= 16 else None
        offset += 8 + size + size % 2
        if offset > LONGEST_HEADER_BYTES:
            break
        body = read(size + size % 2)
        if name == b"fmt ":
            described = body
    return None


def _header(described: bytes, data_offset: int, size: int) -> WavHeader:
    tag, channels, sample_rate, _, block_bytes = struct.unpack_from("<HHIIH", described)
    if tag == EXTENSIBLE:
        tag = int.from_bytes(described[24:26], "little")
    raw_format = RAW_FORMATS.get((tag, 8 * block_bytes // max(channels, 1)))
    data_bytes = None if any(size in sizes for sizes in PLACEHOLDER_SIZES) else size
    return WavHeader(data_offset, data_bytes, sample_rate, channels, raw_format)


def holds_samples(after_data: bytes) -> bool:
    """Whether the bytes that follow the stated length are more audio, and not tags or padding."""
    return len(after_data) >= 1024 and not (TRAILER.match(after_data) or TRAILER.match(after_data, 1))
