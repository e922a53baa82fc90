"""Several channels to one, without losing a sound that a plain average would cancel or dilute."""

import numpy as np

OPPOSED_CORRELATION = -0.5
IDLE_POWER_RATIO = 1e-3
FADE_SAMPLES = 256
MEASURED_SAMPLES = 4096


class Downmix:
    """Averages consecutive pieces of one recording.

    Ordinary stereo gets the plain mean. A channel in opposite phase to the loudest is inverted, and
    one 30 dB below it does not count towards the divisor.
    """

    def __init__(self) -> None:
        self._weights = np.empty(0, np.float32)

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        """(channels, samples) of float32 to (samples,)."""
        if len(channels) == 1:
            return channels[0]
        weights = _weights(channels)
        before = self._weights if len(self._weights) == len(weights) else weights
        if weights @ before < 0:
            weights = -weights
        self._weights = weights
        mono = _mix(weights, channels)
        if not np.array_equal(weights, before):  # a sudden change of weights would click
            head = channels[:, :FADE_SAMPLES]
            mono[:FADE_SAMPLES] += _mix(before - weights, head) * np.linspace(1, 0, head.shape[1])
        return mono


def _mix(weights: np.ndarray, channels: np.ndarray) -> np.ndarray:
    # Not a matrix product: BLAS would start threads that compete with the detector's.
    mono = channels[0] * weights[0]
    for weight, channel in zip(weights[1:], channels[1:], strict=True):
        mono += channel * weight
    return mono


def _weights(channels: np.ndarray) -> np.ndarray:
    some = channels[:, :: channels.shape[1] // MEASURED_SAMPLES | 1].astype(np.float64, order="C")
    some -= some.mean(axis=1, keepdims=True)
    power = np.einsum("cs,cs->c", some, some)
    loudest = power.argmax()
    opposed = np.einsum("cs,s->c", some, some[loudest]) < OPPOSED_CORRELATION * np.sqrt(
        power * power[loudest]
    )
    active = power >= IDLE_POWER_RATIO * power[loudest]
    return (np.where(opposed, -1, 1) / np.where(active, active.sum(), len(power))).astype(np.float32)
