"""Levels, trimming, looping and noise: the parts from which mixtures are made."""

import numpy as np

from earwitness.audio.spectra import SAMPLE_RATE

_STEP_SAMPLES = 320


def levels_db(samples: np.ndarray, step_samples: int = _STEP_SAMPLES) -> np.ndarray:
    steps = np.pad(samples, (0, -len(samples) % step_samples)).reshape(-1, step_samples)
    return 10 * np.log10(np.square(steps, dtype=np.float32).mean(1) + 1e-12)


def sounding(levels: np.ndarray) -> np.ndarray:
    """Where a clip's own sound stands out from its floor; everywhere, if the sound is steady."""
    peak, floor = levels.max(), np.percentile(levels, 10)
    return levels > max(peak - 25, min(floor + 6, peak - 12))


def trimmed(samples: np.ndarray) -> np.ndarray:
    """Without the quiet before the sound and after it."""
    steps = np.flatnonzero(sounding(levels_db(samples)))
    return samples[steps[0] * _STEP_SAMPLES : (steps[-1] + 1) * _STEP_SAMPLES]


def at_level(samples: np.ndarray, level_db: float) -> np.ndarray:
    levels = levels_db(samples)
    now_db = 10 * np.log10(np.mean(10 ** (levels[sounding(levels)] / 10)))
    return samples.astype(np.float32) * np.float32(10 ** ((level_db - now_db) / 20))


def looped(samples: np.ndarray, length: int) -> np.ndarray:
    """Cut or repeated to `length` samples, with cross-fades where it repeats."""
    fade = min(len(samples) // 4, SAMPLE_RATE // 10)
    if len(samples) >= length or not fade:
        return np.resize(samples, length)
    rising = np.sqrt(np.linspace(0, 1, fade, dtype=np.float32))
    cycle = np.concatenate([samples[fade:-fade], samples[-fade:] * rising[::-1] + samples[:fade] * rising])
    return np.concatenate([samples[:fade], np.resize(cycle, length - fade)])


def noise(length: int, level_db: float, rng: np.random.Generator, slope: float = 1.0) -> np.ndarray:
    """Power falls as frequency to the `slope` above 20 Hz: 0 is white, 1 pink, 2 brown."""
    hertz = np.fft.rfftfreq(length, 1 / SAMPLE_RATE)
    white = np.fft.rfft(rng.standard_normal(length))
    shaped = np.fft.irfft(white / np.maximum(hertz, 20) ** (slope / 2), length)
    return (shaped / shaped.std() * 10 ** (level_db / 20)).astype(np.float32)
