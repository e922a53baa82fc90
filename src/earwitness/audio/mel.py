"""The built-in detector's two spectrograms of 16 kHz audio. Each network holds its own mel filters."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SAMPLE_RATE = 16000
FFT_SAMPLES, HOP_SAMPLES = 400, 160
FINE_FFT_SAMPLES, FINE_HOP_SAMPLES = 1024, 320


def spectrum(samples: np.ndarray) -> np.ndarray:
    """Whisper's: (samples,) to (samples // 160, 201) magnitudes."""
    padded = np.pad(samples, FFT_SAMPLES // 2, mode="reflect")
    return _magnitudes(padded, FFT_SAMPLES, HOP_SAMPLES, len(samples) // HOP_SAMPLES) * np.float32(
        FFT_SAMPLES
    )


def fine_spectrum(samples: np.ndarray) -> np.ndarray:
    """Fine enough to part an engine's harmonics: (samples,) to (samples // 320, 513) magnitudes."""
    padded = np.pad(samples, (FINE_FFT_SAMPLES - FINE_HOP_SAMPLES) // 2)
    return _magnitudes(padded, FINE_FFT_SAMPLES, FINE_HOP_SAMPLES, len(samples) // FINE_HOP_SAMPLES)


def _magnitudes(padded: np.ndarray, size: int, hop: int, count: int) -> np.ndarray:
    columns = sliding_window_view(padded, size)[::hop][:count]
    # With a float scale factor NumPy keeps to single precision, which is twice as fast.
    return np.abs(np.fft.rfft(columns * _hann(size), norm="forward"))


@cache
def _hann(size: int) -> np.ndarray:
    return np.hanning(size + 1)[:-1].astype(np.float32)
