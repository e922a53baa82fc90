"""Whether a recording holds separate microphones, and which of its channels need their own analysis."""

import math
import re

import numpy as np

from earwitness.audio.pieces import Piece

SEPARATE_STREAMS, AMBISONIC = "streams", "ambisonic"
# A channel is a copy of another if their difference has less than COPY_RESIDUAL of its power. A faint copy
# may differ by 16-bit rounding (ROUNDING_POWER), up to ROUNDED_COPY_RESIDUAL of its power.
COPY_RESIDUAL, ROUNDING_POWER, ROUNDED_COPY_RESIDUAL = 1e-6, 1e-9, 1e-2
BASS_HZ = 250
DITHER_POWER = 1e-8


def is_polyphonic(layout: str, piece: Piece) -> bool:
    """Whether the channels are separate microphones, and not a stereo, surround or ambisonic mix.

    `layout` is SEPARATE_STREAMS, AMBISONIC, or FFmpeg's names for the channels, as "FL FR FC LFE BL BR".

    Programs label any four channels quad and any eight 7.1, so only an LFE channel marks surround sound,
    and only if it holds just bass or a copy of another channel.
    """
    names, channels = layout.split(), piece.channels
    if layout in (SEPARATE_STREAMS, AMBISONIC) or len(channels) <= 2:
        return layout == SEPARATE_STREAMS and len(channels) > 1
    if "LFE" not in names[: len(channels)]:
        return True
    effects = channels[names.index("LFE")]
    power, slope_power = effects.var(), np.diff(effects, prepend=effects[0]).var()
    is_bass = slope_power < power * (2 * math.pi * BASS_HZ / piece.sample_rate) ** 2 + DITHER_POWER
    others = np.delete(channels, names.index("LFE"), axis=0)
    return not is_bass and not any(_is_copy(effects, other) for other in others)


def names_ambisonic(track_names: list[str]) -> bool:
    """Whether the first four tracks are named as B-format's components: W, X, Y and Z, in any order."""
    letters = [re.split(r"[\W_]+", name.strip().upper())[-1] for name in track_names[:4]]
    return sorted(letters) == list("WXYZ")


class DistinctChannels:
    """A channel is left out for as long as it is silent, or a copy of one other at any gain.

    `since` gives, for each distinct channel, the time from which it is analysed.
    `originals` gives, for each copy, the channel that it copies. Both are keyed by the rows of a piece.
    """

    def __init__(self) -> None:
        self.since: dict[int, float] = {}
        self.originals: dict[int, int] = {}

    @property
    def copies(self) -> dict[int, tuple[int, float]]:
        """For each copy, the channel that it copies, and until when."""
        return {row: (original, self.since.get(row, math.inf)) for row, original in self.originals.items()}

    def add(self, piece: Piece) -> None:
        channels = piece.channels
        spans = {row: np.ptp(samples) for row, samples in enumerate(channels) if row not in self.since}
        for row in sorted(spans, key=lambda row: -spans[row]):  # Of several copies, keep the loudest.
            known = self.originals.get(row)
            if known is None and not spans[row]:
                continue
            heard = [other for other in self.since if other < len(channels) and known in (None, other)]
            original = next((other for other in heard if _is_copy(channels[row], channels[other])), None)
            if original is None:
                self.since[row] = piece.start
            else:
                self.originals[row] = original


def _is_copy(samples: np.ndarray, original: np.ndarray) -> bool:
    power = float(np.einsum("s,s", original, original))
    gain = float(np.einsum("s,s", samples, original)) / power if power else 0.0
    if not gain:
        return not (samples.any() or power)
    rest = samples - original * gain
    residual, own = float(np.einsum("s,s", rest, rest)), gain**2 * power
    rounding = min(ROUNDING_POWER * len(samples), ROUNDED_COPY_RESIDUAL * own)
    return residual <= max(COPY_RESIDUAL * own, rounding)
