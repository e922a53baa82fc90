"""What can be measured of a sound without knowing its source, and the words for it."""

import math

import numpy as np

SLICE_SECONDS = 0.04
# `change` is the share of the spectrum's energy that differs from the slice before: noise 0.4, a tone 0.
SLICE = np.dtype([("level_db", "f4"), ("pitch_hz", "f4"), ("change", "f4"), ("audible", "?")])
TONE_CHANGE = 0.005
_LOUD_DB, _FAINT_DB = -20.0, -42.0
_LOW_HZ, _HIGH_HZ = 300.0, 2500.0
_FULL_WEIGHT_HZ = 500.0  # lower frequencies count for less, as they do for the ear
_STEADY_DB = 6.0
_ATTACK_DB = 12.0
_SHORT_SECONDS, _IMPACT_SECONDS = 1.0, 0.3
_NUMBERS = {2: "two", 3: "three", 4: "four", 5: "five"}


class Meter:
    """Measures a stream of samples slice by slice, and holds the slices until they are dropped."""

    def __init__(self, sample_rate: int, start: float) -> None:
        self._size = round(SLICE_SECONDS * sample_rate)
        self._start, self._hop_seconds = start, self._size / sample_rate
        self._hertz = np.fft.rfftfreq(self._size, 1 / sample_rate)
        self._weights = np.minimum(self._hertz / _FULL_WEIGHT_HZ, 1).astype(np.float32) * self._size
        self._window = np.hanning(self._size).astype(np.float32)
        self._rest = np.empty(0, np.float32)
        self._last_spectrum = np.zeros((1, len(self._hertz)), np.float32)
        self._slices, self._dropped = np.empty(0, SLICE), 0

    def add(self, block: np.ndarray) -> None:
        samples = np.concatenate([self._rest, block], dtype=np.float32)
        whole, self._rest = np.split(samples, [len(samples) // self._size * self._size])
        if not len(whole):
            return
        parts = whole.reshape(-1, self._size)
        parts = parts - parts.mean(1, keepdims=True)
        # With a float scale factor NumPy keeps to single precision, which is twice as fast.
        spectra = np.abs(np.fft.rfft(parts * self._window, norm="forward"))
        spectra *= self._weights
        changes = spectra - np.concatenate([self._last_spectrum, spectra[:-1]])
        energy = np.einsum("sf,sf->s", spectra, spectra) + 1e-30
        new = np.zeros(len(parts), SLICE)
        new["level_db"] = 10 * np.log10(np.einsum("st,st->s", parts, parts) / self._size + 1e-20)
        new["pitch_hz"] = np.exp(np.square(spectra) @ np.log(self._hertz.clip(1), dtype=np.float32) / energy)
        new["change"] = (np.einsum("sf,sf->s", changes, changes) + 1e-30) / energy
        self._slices, self._last_spectrum = np.concatenate([self._slices, new]), spectra[-1:]

    def finish(self) -> None:
        self.add(np.zeros(-len(self._rest) % self._size, np.float32))

    def between(self, start: float, end: float) -> np.ndarray:
        """A view of the slices that are still held, from the edge nearest to each time."""
        return self._slices[self._place(start) : self._place(end)]

    def edges(self, start: float, end: float) -> np.ndarray:
        """The times at which those slices begin, and at which the last ends."""
        places = np.arange(self._place(start), self._place(end) + 1)
        return self._start + (self._dropped + places) * self._hop_seconds

    def drop_before(self, time: float) -> None:
        count = self._place(time)
        self._slices, self._dropped = self._slices[count:], self._dropped + count

    def _place(self, time: float) -> int:
        place = round((time - self._start) / self._hop_seconds) - self._dropped
        return min(max(place, 0), len(self._slices))


def level_db(slices: np.ndarray, share: float) -> float:
    """The level that this share of the slices do not exceed. On few values, sorting beats `np.percentile`."""
    return float(np.sort(slices["level_db"])[math.ceil(share * (len(slices) - 1))])


def peak_db(slices: np.ndarray) -> float:
    """The level of the loudest twentieth."""
    return level_db(slices, 0.95)


def pitch_hz(slices: np.ndarray) -> float:
    power = 10 ** ((slices["level_db"] - slices["level_db"].max()) / 10)
    return float(np.exp(np.log(slices["pitch_hz"]) @ power / power.sum()))


def is_steady(slices: np.ndarray) -> bool:
    is_long = len(slices) * SLICE_SECONDS >= _SHORT_SECONDS
    return is_long and level_db(slices, 0.9) - level_db(slices, 0.15) < _STEADY_DB


def is_impacts(slices: np.ndarray) -> bool:
    """Whether most of its parts are loudest at once, and then die away."""
    levels = slices["level_db"]
    bursts = _bursts(levels, peak_db(slices))
    loud_seconds = np.array([np.sum(burst >= burst.max() - 6) for burst in bursts]) * SLICE_SECONDS
    sudden = (loud_seconds <= _IMPACT_SECONDS) & [burst.argmax() <= 2 for burst in bursts]
    is_short = len(levels) * SLICE_SECONDS < _SHORT_SECONDS
    return bool(np.mean(sudden) > 0.5 and (is_short or np.median(levels) < levels.max() - _ATTACK_DB))


def in_words(slices: np.ndarray, *, is_whole: bool = True) -> str:
    """Such as "a loud, low, steady noise" or "three sharp bangs". Only a whole sound's parts are counted."""
    peak, hertz = peak_db(slices), pitch_hz(slices)
    levels = slices["level_db"]
    loudness = "loud" if peak > _LOUD_DB else "faint" if peak < _FAINT_DB else ""
    pitch = "low" if hertz < _LOW_HZ else "high" if hertz > _HIGH_HZ else ""
    is_tonal = np.median(slices["change"][levels >= peak - 6]) < 10 * TONE_CHANGE
    noun = "noise" if not is_tonal else "hum" if pitch == "low" else "tone"
    if is_steady(slices):
        return _named(1, noun, loudness, pitch, "steady")
    bursts = _bursts(levels, peak)
    count = len(bursts) if is_whole or len(bursts) == 1 else max(len(bursts), len(_NUMBERS) + 2)
    seconds = np.median([np.sum(burst >= burst.max() - 15) for burst in bursts]) * SLICE_SECONDS
    if not is_tonal and is_impacts(slices):
        if pitch == "low":
            return _named(count, "thump", loudness, "dull")
        is_bang = peak > _LOUD_DB or (peak > _LOUD_DB - 10 and seconds > 2.5 * SLICE_SECONDS)
        return _named(count, "bang" if is_bang else "click", loudness, "sharp")
    is_short = seconds < _SHORT_SECONDS
    if is_short or is_tonal:
        return _named(count, noun, loudness, pitch, "short" if is_short else "")
    return _named(1, noun, loudness, pitch, "uneven")


def _bursts(levels: np.ndarray, peak: float) -> list[np.ndarray]:
    """The levels, cut before each sudden rise to near the peak."""
    before = np.append([-np.inf, -np.inf], levels)
    rises = (levels >= peak - 15) & (levels >= np.minimum(before[:-2], before[1:-1]) + _ATTACK_DB)
    firsts = np.flatnonzero(rises & ~np.append(False, rises[:-1]))
    return np.split(levels, firsts)[1:] or [levels]


def _named(count: int, noun: str, *qualities: str) -> str:
    words = f"{', '.join(filter(None, qualities))} {noun}".lstrip()
    if count == 1:
        return f"{'an' if words[0] in 'aeiou' else 'a'} {words}"
    return f"{_NUMBERS.get(count, 'a series of')} {words}s"
