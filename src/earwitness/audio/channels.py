"""Which channels are microphones, which of those need their own analysis, and how the others are mixed."""

import math
import re

import numpy as np

from earwitness.audio.pieces import Piece

OPPOSED_CORRELATION = -0.5
IDLE_POWER_RATIO = 1e-3
FADE_SAMPLES = 256
MEASURED_SAMPLES = 4096

TIMECODE, TONE, DATA, PULSES = "timecode", "a line-up tone", "data", "a control signal"
BLOCK_SECONDS = 0.1
# A beep is as pure as a line-up tone and a buzzer as square as a control signal, but not for as long.
LEAST_SECONDS = {TIMECODE: 0.15, DATA: 0.15, TONE: 2.0, PULSES: 2.0}
TONE_IMPURITY, PROBED_TONE_IMPURITY = 10**-3.5, 10**-2.5
# A square wave has 1, a sine 1.5, noise 3, and most sounds more.
MOST_KURTOSIS = 2.6
# Timecode changes sign on a clock of 160 ticks a frame, at 24 to 60 frames a second.
TIMECODE_CLOCK_HZ = (3500, 10000)
SILENT_PEAK = 1e-4  # over the dither of 16 bits

SEPARATE_STREAMS, AMBISONIC = "streams", "ambisonic"
# A channel is a copy of another if their difference has less than COPY_RESIDUAL of its power. A faint copy
# may differ by 16-bit rounding (ROUNDING_POWER), up to ROUNDED_COPY_RESIDUAL of its power.
COPY_RESIDUAL, ROUNDING_POWER, ROUNDED_COPY_RESIDUAL = 1e-6, 1e-9, 1e-2
BASS_HZ = 250
DITHER_POWER = 1e-8


class Signals:
    """Finds the channels that carry timecode, tone or data, in consecutive pieces of one recording."""

    def __init__(self) -> None:
        self._seconds: dict[tuple[int, str], float] = {}
        self._microphones: set[int] = set()

    def silence(self, piece: Piece, numbers: tuple[int, ...]) -> list[str]:
        """Silence them in place, if a microphone remains. Gives warnings, which name them by `numbers`."""
        if len(piece.channels) == 1:
            return []
        found, before, self._seconds = {}, self._seconds, {}
        for row, samples in enumerate(piece.channels):
            kind, held = _signal_blocks(samples, piece.sample_rate)
            if kind:
                seconds = before.get((row, kind), 0.0) + held.mean() * (piece.end - piece.start)
                self._seconds[row, kind] = seconds
                if seconds >= LEAST_SECONDS[kind]:
                    found[row] = kind, held
            if row not in self._microphones and not (kind and held.all()) and np.ptp(samples) > 0:
                self._microphones.add(row)
        others, warnings = set(range(len(piece.channels))) - set(found), []
        for row, (kind, held) in found.items():
            # A tone beside silence is all that there is to hear; timecode and data never are.
            if others & self._microphones if kind in (TONE, PULSES) else others:
                edges_too = np.convolve(held, np.ones(3))[1:-1] > 0
                blocks = np.array_split(piece.channels[row], len(held))
                for index in np.flatnonzero(edges_too):
                    blocks[index][:] = 0
                number = numbers[row] if row < len(numbers) else row + 1
                warnings.append(f"Channel {number} carries {kind}, not a microphone; that was left out.")
        return warnings


def holds_microphone(piece: Piece) -> bool:
    sounding = (samples for samples in piece.channels if np.ptp(samples) > 2 * SILENT_PEAK)
    return any(not _signal_blocks(samples, piece.sample_rate)[0] for samples in sounding)


def _signal_blocks(samples: np.ndarray, rate: int) -> tuple[str | None, np.ndarray]:
    """The kind of signal that a channel carries, if any, and in which of its equal blocks."""
    count = max(1, int(len(samples) / (BLOCK_SECONDS * rate)))
    size = len(samples) // count
    blocks = samples[: count * size].reshape(count, size)
    probes = [_signal(blocks[at], rate, PROBED_TONE_IMPURITY) for at in sorted({0, count // 2, count - 1})]
    kind = next(filter(None, probes), None)
    if len(set(probes)) == 1 and kind not in (TONE, PULSES):
        return kind, np.ones(count, bool)
    held = np.array([_signal(block, rate) == kind for block in blocks])
    if held.mean() > 0.3:  # a lossy codec smears a signal here and there, but keeps its level
        power = np.einsum("bs,bs->b", blocks, blocks)
        held |= np.abs(power / np.median(power[held]) - 1) < 0.1
    return kind if held.any() else None, held


def _signal(block: np.ndarray, rate: int, impurity: float = TONE_IMPURITY) -> str | None:
    if len(block) < 64:
        return None
    some = block[:: 11 if len(block) > 4000 else 1]  # enough to rule out most sound
    squares = np.square(some - some.sum() / len(some))
    if (energy := float(squares.sum())) < 1e-12:
        return None
    if energy > 0.004 * len(some) and 0.27 < energy / np.count_nonzero(some) < 0.4 and _is_data(block):
        return DATA
    squares /= energy
    if np.einsum("s,s", squares, squares) * len(some) > MOST_KURTOSIS:
        return None
    centred = block - block.mean()
    before = np.flatnonzero(np.diff(centred < 0))
    crossings = (before + centred[before] / (centred[before] - centred[before + 1])) / rate
    if _is_timecode(crossings):
        return TIMECODE
    if len(crossings) > 8 and np.ptp(np.diff(crossings[::2])) < 0.15 * (crossings[2] - crossings[0]):
        power = np.abs(np.fft.rfft(centred * np.blackman(len(block)))) ** 2
        peak = power.argmax()
        if power[max(0, peak - 4) : peak + 5].sum() > (1 - impurity) * power.sum():
            return TONE
    low, high = block.min(), block.max()
    return PULSES if high - low > 0.02 and np.mean((block == low) | (block == high)) > 0.98 else None


def _is_data(block: np.ndarray) -> bool:
    """Dolby E and AC-3 in a PCM channel are bursts of random bits: white, and even over the full scale."""
    is_white = abs(np.einsum("s,s", block[1:], block[:-1])) < 0.2 * np.einsum("s,s", block, block)
    if not is_white or np.mean(np.abs(block) > 0.99) > 0.025:
        return False
    counts = np.histogram(block[block != 0], 8, (-1, 1))[0]
    return counts.max() < 2 * counts.min()


def _is_timecode(crossings: np.ndarray) -> bool:
    """Whether these times keep to a clock, with one tick or several between them on either side of zero."""
    gaps, (slowest, fastest) = np.diff(crossings), TIMECODE_CLOCK_HZ
    if len(crossings) < 32 or len(crossings) < 0.4 * slowest * (crossings[-1] - crossings[0]):
        return False
    if np.mean((gaps < 0.49 / fastest) | (gaps > 3.51 / slowest)) >= 0.02:  # No clock fits: spare the FFT.
        return False
    size, grid_hz = 1 << 14, 80_000
    lines = np.abs(np.fft.rfft(np.bincount(np.rint(crossings * grid_hz).astype(int)), size))
    lowest, highest = (hertz * size // grid_hz for hertz in TIMECODE_CLOCK_HZ)
    for clock in lowest + np.flatnonzero(lines[lowest:highest] > 0.65 * len(crossings)):
        ticks = np.rint(gaps * clock * grid_hz / size)
        is_clean = np.mean((ticks == 0) | (ticks > 3)) < 0.02  # a noisy tone crosses zero in flurries
        if is_clean and all(0.1 < np.mean(ticks[side::2] == 1) < 0.97 for side in (0, 1)):
            return True
    return False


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
        # Not a matrix product: BLAS would start threads that compete with the detector's.
        mono = np.einsum("c,cs->s", weights, channels)
        if not np.array_equal(weights, before):  # a sudden change of weights would click
            change = np.einsum("c,cs->s", before - weights, channels[:, :FADE_SAMPLES])
            mono[:FADE_SAMPLES] += change * np.linspace(1, 0, len(change))
        return mono


def _weights(channels: np.ndarray) -> np.ndarray:
    some = channels[:, :: channels.shape[1] // MEASURED_SAMPLES | 1].astype(np.float64, order="C")
    some -= some.mean(axis=1, keepdims=True)
    power = np.einsum("cs,cs->c", some, some)
    loudest = power.argmax()
    covariance = np.einsum("cs,s->c", some, some[loudest])
    opposed = covariance < OPPOSED_CORRELATION * np.sqrt(power * power[loudest])
    active = power >= IDLE_POWER_RATIO * power[loudest]
    return (np.where(opposed, -1, 1) / np.where(active, active.sum(), len(power))).astype(np.float32)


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
