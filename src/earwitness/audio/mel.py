"""The built-in encoder's front end: Whisper's spectrogram, 100 columns a second at 16 kHz."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SAMPLE_RATE = 16000
FFT_SAMPLES = 400
HOP_SAMPLES = 160
_HANN = np.hanning(FFT_SAMPLES + 1)[:-1].astype(np.float32)


def spectrum(samples: np.ndarray) -> np.ndarray:
    """(samples,) to (samples // 160, 201) magnitudes. The mel filters are part of the encoder's graph."""
    padded = np.pad(samples, FFT_SAMPLES // 2, mode="reflect")
    columns = sliding_window_view(padded, FFT_SAMPLES)[::HOP_SAMPLES][: len(samples) // HOP_SAMPLES]
    # With a float scale factor NumPy keeps to single precision, which is twice as fast.
    return np.abs(np.fft.rfft(columns * _HANN, norm="forward")) * np.float32(FFT_SAMPLES)
