"""Writes Broadcast WAV files, which carry their own clock, timecode and slate."""

import struct
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from html import escape
from typing import NamedTuple

import numpy as np

from earwitness.audio.chunks import BEXT
from earwitness.io.clocks import DEFAULT_RATE, FrameRate, iso
from earwitness.io.text import one_line
from earwitness.timeline import Slate

LARGEST_DATA_BYTES = (1 << 32) - (1 << 16)  # The sizes have 32 bits, and the header needs some room.
_BEXT_BYTES = 602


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
    def tag(name: str, *contents: object) -> str:
        return f"<{name}>{''.join(map(str, contents))}</{name}>"

    slate, (exact, drop) = stamp.slate or Slate(), stamp.frame_rate
    fields = [tag("SCENE", _escaped(slate.scene)), tag("TAKE", _escaped(slate.take))]
    if stamp.time_reference is not None:
        rate = tag("TIMECODE_RATE", exact.numerator, "/", exact.denominator)
        fields.append(tag("SPEED", rate, tag("TIMECODE_FLAG", "DF" if drop else "NDF")))
    tracks = (
        tag("TRACK", tag("CHANNEL_INDEX", row), tag("INTERLEAVE_INDEX", row), tag("NAME", _escaped(name)))
        for row, name in slate.tracks.items()
    )
    return '<?xml version="1.0" encoding="UTF-8"?>' + tag("BWFXML", *fields, tag("TRACK_LIST", *tracks))


def _escaped(text: str) -> str:
    return escape(one_line(text), quote=False)
