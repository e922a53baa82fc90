"""The spectrograms that the encoder and the detector read, of 16 kHz audio. Each holds its own mel filters.

The networks take the empty upper half of telephone audio for a muffled sound, and name it wrongly. Most
sounds go on above a cutoff much as they were just below it, so the bandwidth is extended with a mirror image.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SAMPLE_RATE = 16000
FFT_SAMPLES, HOP_SAMPLES = 400, 160
FINE_FFT_SAMPLES, FINE_HOP_SAMPLES = 1024, 320
# So many are transformed at a time: larger temporary arrays cost more in page faults than the FFT does.
_CACHED_SAMPLES = 1 << 16
TOP_HZ = 8000
# (whole up to, empty from), for rates of 8 kHz and of 11 or 12 kHz. A resampler's slope lies between.
CUTOFFS_HZ = ((3650, 4750), (5000, 6750))
# Wide-band sound seldom falls this far between the two. The image fades in from the first depth to the
# second, or a sound on the edge would change its name with every copy.
CLIFF_DB, IMAGE_GAIN_DB = (20.0, 30.0), (-30.0, 0.0)
MIRRORED_HZ = 1500
FADE_DB = (-2.0, -12.0)
_BAND_HZ = 250


def spectrum(samples: np.ndarray) -> np.ndarray:
    """Whisper's: (samples,) to (samples // 160, 201) magnitudes."""
    padded = np.pad(samples, FFT_SAMPLES // 2, mode="reflect")
    magnitudes = _magnitudes(padded, FFT_SAMPLES, HOP_SAMPLES, len(samples) // HOP_SAMPLES)
    magnitudes *= FFT_SAMPLES
    return magnitudes


def fine_spectrum(samples: np.ndarray) -> np.ndarray:
    """Fine enough to resolve an engine's harmonics: (samples,) to (samples // 320, 513) magnitudes."""
    padded = np.pad(samples, (FINE_FFT_SAMPLES - FINE_HOP_SAMPLES) // 2)
    return _magnitudes(padded, FINE_FFT_SAMPLES, FINE_HOP_SAMPLES, len(samples) // FINE_HOP_SAMPLES)


def _magnitudes(padded: np.ndarray, size: int, hop: int, count: int) -> np.ndarray:
    columns = sliding_window_view(padded, size)[::hop][:count]
    magnitudes = np.empty((len(columns), size // 2 + 1), np.float32)
    for first in range(0, len(columns), step := _CACHED_SAMPLES // size):
        # With a float scale factor NumPy keeps to single precision, which is twice as fast.
        transformed = np.fft.rfft(columns[first : first + step] * _hann(size), norm="forward")
        np.abs(transformed, out=magnitudes[first : first + step])
    return bandwidth_extended(magnitudes)


@cache
def _hann(size: int) -> np.ndarray:
    return np.hanning(size + 1)[:-1].astype(np.float32)


def bandwidth_extended(magnitudes: np.ndarray) -> np.ndarray:
    """(columns, bins) up to 8 kHz, mirrored above the cutoff if they have one."""
    inner = magnitudes[2:-2]  # the cut ends of a window click, at all frequencies
    power = np.einsum("cb,cb->b", inner, inner)
    bands = TOP_HZ // _BAND_HZ
    ranked = np.sort(power[np.linspace(0, len(power) - 1, 8 * bands, dtype=int)].reshape(bands, 8))
    # Each band's median leaves out a whistle or a codec's tone. `np.median` would import numpy.ma.
    levels_db = 10 * np.log10(np.maximum(ranked[:, 3:5].mean(axis=1), 1e-30))
    for whole, empty in CUTOFFS_HZ:
        below, above = levels_db[whole // _BAND_HZ - 3 : whole // _BAND_HZ], levels_db[empty // _BAND_HZ :]
        if (cliff_db := below.min() - above.max()) > CLIFF_DB[0]:
            magnitudes = mirrored(magnitudes, whole, float(np.interp(cliff_db, CLIFF_DB, IMAGE_GAIN_DB)))
        if cliff_db >= CLIFF_DB[1]:
            break
    return magnitudes


def mirrored(magnitudes: np.ndarray, cutoff_hz: float, gain_db: float = 0.0) -> np.ndarray:
    """The band below the cutoff, reflected to and fro above it and fading. What is louder there stays."""
    bins = magnitudes.shape[1]
    edge, span = (round((bins - 1) * hertz / TOP_HZ) for hertz in (cutoff_hz, MIRRORED_HZ))
    image = np.pad(magnitudes[:, edge - span : edge], ((0, 0), (0, bins - edge)), mode="reflect")[:, span:]
    image *= 10 ** ((np.linspace(*FADE_DB, bins - edge, dtype=np.float32) + gain_db) / 20)
    return np.hstack([magnitudes[:, :edge], np.maximum(magnitudes[:, edge:], image)])
