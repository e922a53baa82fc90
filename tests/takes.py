"""WAV files with the chunks that film and wildlife recorders write."""

import struct
import zlib

import numpy as np


def chunk(name, content):
    return name + struct.pack("<I", len(content)) + content + b"\0" * (len(content) % 2)


def wav(path, before=b"", after=b"", seconds=0.01, rate=48000):
    """Two channels of faint noise, which differs from file to file."""
    layout = chunk(b"fmt ", struct.pack("<HHIIHH", 1, 2, rate, 4 * rate, 4, 16))
    noise = np.random.default_rng(zlib.crc32(path.name.encode())).integers(-9, 9, 2 * round(seconds * rate))
    samples = chunk(b"data", noise.astype("<i2").tobytes())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(chunk(b"RIFF", b"WAVE" + layout + before + samples + after))
    return path


def bext(samples=0, description=b"", day=b"2026-06-01", time=b"09:58:30", originator=b""):
    return chunk(b"bext", struct.pack("<256s64s10s8sQ256x", description, originator, day, time, samples))


def ixml(rate="25/1", flag="NDF", note="plane & wind"):
    tracks = "".join(
        f"<TRACK><CHANNEL_INDEX>{n + 2}</CHANNEL_INDEX><INTERLEAVE_INDEX>{n}</INTERLEAVE_INDEX>"
        f"<NAME>{name}</NAME></TRACK>"
        for n, name in ((1, "Boom"), (2, "Zoë"))
    )
    document = (
        f'<?xml version="1.0" encoding="UTF-8"?><BWFXML><SCENE>12A</SCENE><TAKE>3</TAKE><NOTE>{note}</NOTE>'
        f"<SPEED><TIMECODE_RATE>{rate}</TIMECODE_RATE><TIMECODE_FLAG>{flag}</TIMECODE_FLAG></SPEED>"
        f"<TRACK_LIST>{tracks}</TRACK_LIST></BWFXML>"
    )
    return chunk(b"iXML", document.encode() + bytes(20))


def audiomoth(time, serial="24F3190361DA3578", zone="(UTC) "):
    comment = f"Recorded at {time} 01/06/2026 {zone}by AudioMoth {serial} at gain setting 2"
    return chunk(b"LIST", b"INFO" + chunk(b"ICMT", comment.encode()))
