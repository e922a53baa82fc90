"""The built-in detector's two spectrograms of 16 kHz audio. Each network holds its own mel filters.

Narrow-band audio is widened here, so that training and listening treat it alike.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from earwitness.audio.bandwidth import widened

SAMPLE_RATE = 16000
FFT_SAMPLES, HOP_SAMPLES = 400, 160
FINE_FFT_SAMPLES, FINE_HOP_SAMPLES = 1024, 320
# So many are transformed at a time: larger temporary arrays cost more in page faults than the FFT does.
_CACHED_SAMPLES = 1 << 15


def spectrum(samples: np.ndarray) -> np.ndarray:
    """Whisper's: (samples,) to (samples // 160, 201) magnitudes."""
    padded = np.pad(samples, FFT_SAMPLES // 2, mode="reflect")
    magnitudes = _magnitudes(padded, FFT_SAMPLES, HOP_SAMPLES, len(samples) // HOP_SAMPLES)
    magnitudes *= FFT_SAMPLES
    return magnitudes


def fine_spectrum(samples: np.ndarray) -> np.ndarray:
    """Fine enough to part an engine's harmonics: (samples,) to (samples // 320, 513) magnitudes."""
    padded = np.pad(samples, (FINE_FFT_SAMPLES - FINE_HOP_SAMPLES) // 2)
    return _magnitudes(padded, FINE_FFT_SAMPLES, FINE_HOP_SAMPLES, len(samples) // FINE_HOP_SAMPLES)


def _magnitudes(padded: np.ndarray, size: int, hop: int, count: int) -> np.ndarray:
    columns = sliding_window_view(padded, size)[::hop][:count]
    magnitudes = np.empty((len(columns), size // 2 + 1), np.float32)
    for first in range(0, len(columns), step := _CACHED_SAMPLES // size):
        # With a float scale factor NumPy keeps to single precision, which is twice as fast.
        transformed = np.fft.rfft(columns[first : first + step] * _hann(size), norm="forward")
        np.abs(transformed, out=magnitudes[first : first + step])
    return widened(magnitudes)


@cache
def _hann(size: int) -> np.ndarray:
    return np.hanning(size + 1)[:-1].astype(np.float32)
