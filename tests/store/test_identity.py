"""A recording's id is stored data, so it must not depend on how it is computed."""

import hashlib
import io
import random

import av
import numpy as np
import pytest
import soundfile

from earwitness.store import flac
from earwitness.store.identity import identify


def noise(seconds, channels, level):
    samples = np.random.default_rng(0).standard_normal((round(seconds * 16000), channels)) * level
    soundfile.write(file := io.BytesIO(), samples, 16000, "PCM_24", format="FLAC")
    return file.getvalue()


def packets(data):
    with av.open(io.BytesIO(data)) as container:
        return [bytes(packet) for packet in container.demux(audio=0)]


def ids(files):
    return [identify(io.BytesIO(data)) for data in files]


@pytest.mark.parametrize(("seconds", "channels", "level"), [(0.6, 2, 0.1), (20, 1, 0.1), (20, 2, 0)])
def test_a_flac_has_the_id_of_its_packets_even_if_it_is_damaged(seconds, channels, level, monkeypatch):
    clean, rng, shortcuts, shortcut = noise(seconds, channels, level), random.Random(0), [], flac.with_frames
    second = packets(clean)[1]
    files = [clean, clean + b"TAG" + bytes(125), clean.replace(second, b"")]
    for size in (1, 1000, 60_000, 2_000_000):
        at = rng.randrange(clean.index(second), len(clean))
        files += [clean + bytes(size), clean[:at], clean[:at] + clean[at + size :]]
        files += [clean[:at] + rng.randbytes(size) + clean[at:], clean.replace(second, second + bytes(size))]
    monkeypatch.setattr(flac, "with_frames", lambda *a: shortcuts.append(shortcut(*a)) or shortcuts[-1])
    quick = ids(files)
    monkeypatch.setattr(flac, "with_frames", lambda *_: None)
    assert quick == ids(files)
    assert shortcuts[0] and not shortcuts[1]
    assert quick[0] == hashlib.sha256(b"".join([b"16000 %d" % channels, *packets(clean)])).hexdigest()[:32]
