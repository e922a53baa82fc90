"""Fresh training mixtures for every batch. Band powers add, so no audio needs rendering.

A scene is a real or generated recording of several sounds, whose labels do not say when each is heard.
"""

import io
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import av
import numpy as np
from scipy.signal import lfilter

from earwitness.audio.mixing import noise, sounding
from earwitness.audio.spectra import CUTOFFS_HZ, SAMPLE_RATE, mirrored
from earwitness.training.detector.corpus import GENERATED, REAL, SINGLE, Corpus
from earwitness.training.detector.labels import LABELS, RULES
from earwitness.training.detector.network import FRAME_COLUMNS, MEL_FILTERS, band_powers

FRAMES, FRAME_SECONDS = 56, 0.08
ABSENT, UNSURE, SOUNDING = range(3)
SPLICED_SHARE, NARROW_SHARE, REVERBERANT_SHARE = 0.3, 0.12, 0.4
# Each kind of mixture: its share, and for each of its parts the pool and the range of levels in dB.
KINDS: list[tuple[float, dict[str, tuple[float, float]]]] = [
    (0.03, {}),
    (0.23, {"scene": (0, 0)}),
    (0.06, {"scene": (0, 0), "sound": (-8, 5)}),
    (0.10, {"scene": (0, 0), "voiced scene": (-8, 10)}),
    (0.10, {"scene": (0, 0), "brief": (-10, 8)}),
    (0.04, {"voiced scene": (0, 0), "brief": (-12, 4)}),
    (0.22, {"sound": (0, 0)}),
    (0.05, {"sound": (0, 0), "common": (-10, 0)}),
    (0.04, {"sound": (0, 0), "scene": (-15, 0)}),
    (0.07, {"common": (0, 0), "voiced scene": (-8, 12)}),
    (0.06, {"common": (0, 0), "voice": (-6, 15)}),
]
_BIN_HERTZ = np.linspace(0, SAMPLE_RATE / 2, len(MEL_FILTERS))
_BAND_HERTZ = _BIN_HERTZ @ MEL_FILTERS / MEL_FILTERS.sum(0)
_NOISE_CODECS = ("libopus", 6000), ("libopus", 10000), ("libmp3lame", 8000), ("libmp3lame", 24000)


class Labels(NamedTuple):
    """How surely each class is present and absent, by frame (frames, classes) and as a whole (classes,)."""

    frame_present: np.ndarray
    frame_absent: np.ndarray
    present: np.ndarray
    absent: np.ndarray


class Mixer:
    """Mixes the `usable` recordings. `guesses` are an earlier model's (frames, classes) for each scene."""

    def __init__(self, corpus: Corpus, guesses: Sequence[np.ndarray], usable: np.ndarray) -> None:
        self._corpus, self._guesses, self._measured = corpus, guesses, cache(self._measure)
        self._powers = corpus.computed("band-powers", lambda _, samples: band_powers(samples))
        rng = np.random.default_rng(0)
        noises = [noise(15 * SAMPLE_RATE, -30, rng, slope) for slope in (0, 0.5, 1, 1.5, 2)]
        noises += [*noises, *(_coded(own, *codec) for own in noises[::2] for codec in _NOISE_CODECS)]
        self._noises = list(map(band_powers, noises))
        self._voiced = corpus.holding(["speech"])
        self._pools = self._make_pools(usable)

    def mix(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """(columns, bands) powers, and the fields of their `Labels`. Some are two mixtures, end to end."""
        cuts = [0, *[int(rng.integers(12, FRAMES - 12))] * (rng.random() < SPLICED_SHARE), FRAMES]
        powers, labels = zip(*(self._part(frames, rng) for frames in np.diff(cuts).tolist()), strict=True)
        total = np.concatenate([own * np.float32(10 ** rng.uniform(-1, 1)) for own in powers])
        if rng.random() < NARROW_SHARE:
            total = total @ _narrowing(CUTOFFS_HZ[rng.random() < 0.25][0])
        if rng.random() < 0.4:  # SpecAugment's frequency mask
            first = rng.integers(total.shape[1])
            total[:, first : first + rng.integers(10)] *= 10 ** -rng.uniform(1, 3)
        frame_present, frame_absent, present, absent = zip(*labels, strict=True)
        return total, np.vstack(frame_present), np.vstack(frame_absent), np.max(present, 0), np.min(absent, 0)

    def _make_pools(self, usable: np.ndarray) -> dict[str, Callable[[np.random.Generator], int]]:
        corpus = self._corpus

        def pool(*groups: np.ndarray, weights: np.ndarray | float = 1.0) -> Callable:
            chosen = [usable & group for group in groups if (usable & group).any()] or [usable]
            totals = np.cumsum(sum(map(corpus.balance, chosen)) * weights)
            return lambda rng: int(np.searchsorted(totals, rng.random() * totals[-1], side="right"))

        single, real, generated = (corpus.kinds == kind for kind in (SINGLE, REAL, GENERATED))
        mentions = Counter(label for labels in corpus.captioned_sets.elements() for label in labels)
        commonness = np.sqrt([1 + max((mentions[name] for name in own), default=0) for own in corpus.labels])
        return {
            "sound": pool(single),
            "common": pool(single & ~self._voiced, weights=commonness),
            "brief": pool(single & corpus.holding(RULES["brief"]), weights=np.sqrt(commonness)),
            "voice": pool(single & self._voiced),
            "scene": pool(real, real, generated, generated, generated),
            "voiced scene": pool(real & self._voiced, generated & self._voiced),
        }

    def _part(self, frames: int, rng: np.random.Generator) -> tuple[np.ndarray, Labels]:
        """One mixture of a kind chosen at random."""
        kind = KINDS[rng.choice(len(KINDS), p=[share for share, _ in KINDS])][1]
        rows = [self._pools[name](rng) for name in kind]
        tracks = [
            self._track(row, frames, rng.uniform(*levels_db), name == "brief", rng)
            for row, (name, levels_db) in zip(rows, kind.items(), strict=True)
        ]
        floor, count = self._noises[rng.integers(len(self._noises))], frames * FRAME_COLUMNS
        floor = floor[rng.integers(len(floor) - count) :][:count]
        floor_db = rng.uniform(-60, -15) if rng.random() < 0.6 else -100
        total = floor * (self._microphone(floor_db if rows else -10, rng) / floor.sum(1).mean())
        total = sum((powers for powers, *_ in tracks), total)
        nothing = np.zeros((frames, len(LABELS)), np.float32)
        labels = [Labels(nothing, nothing + 1, nothing[0], nothing[0] + 1)]
        for row, (powers, states, places) in zip(rows, tracks, strict=True):
            audible = (powers.reshape(frames, -1).sum(1) > 0.01 * total.reshape(frames, -1).sum(1))[:, None]
            labels.append(self._labels(row, states[:, None], places, audible))
        joined = zip((np.max, np.min, np.max, np.min), zip(*labels, strict=True), strict=True)
        return total, Labels(*(join(field, 0) for join, field in joined))

    def _labels(self, row: int, states: np.ndarray, places: np.ndarray, audible: np.ndarray) -> Labels:
        present, absent = self._corpus.present[row], self._corpus.absent[row]
        if self._corpus.kinds[row] == SINGLE:
            heard = audible & (states == SOUNDING) & present
            return Labels(heard, np.where(states == ABSENT, 1, absent), heard.any(0), absent)
        # A labelled sound is where the earlier model finds it. What it finds unlabelled is not held absent.
        guesses, peaks = self._guesses[row][places].astype(np.float32), self._guesses[row].max(0)
        relative, heard = (guesses + 0.02) / (peaks + 0.02), audible & present
        return Labels(
            0.5 * heard * (relative > 0.7) * (peaks > 0.2),
            absent * (1 - guesses) ** 2 + 0.5 * present * (relative < 0.1),
            (heard * np.minimum(1.5 * relative, 1)).max(0),
            absent * (1 - guesses.max(0)) ** 2,
        )

    def _measure(self, row: int) -> tuple[np.ndarray, float]:
        """The state of each of a recording's frames, and the mean power of a column while it sounds."""
        powers = self._powers[row].sum(1).reshape(-1, FRAME_COLUMNS).mean(1) + 1e-20
        levels = 10 * np.log10(powers)
        peak, floor = levels.max(), np.percentile(levels, 10)
        quiet = (levels < peak - 40) | ((levels < floor + 4) & (levels < peak - 24))
        states = np.where(sounding(levels), SOUNDING, np.where(quiet, ABSENT, UNSURE))
        return states, powers[states == SOUNDING].mean()

    def _microphone(self, level_db: float, rng: np.random.Generator) -> np.ndarray:
        """Random gains for the bands, which often lack bass."""
        gains_db = rng.normal(level_db, 4, 7) - [rng.exponential(8), rng.exponential(3), 0, 0, 0, 0, 0]
        curve_db = np.interp(_BAND_HERTZ, [60, 200, 450, 1000, 2200, 4500, 8000], gains_db)
        return (10 ** (curve_db / 10)).astype(np.float32)

    def _track(
        self, row: int, frames: int, level_db: float, is_brief: bool, rng: np.random.Generator
    ) -> tuple[np.ndarray, ...]:
        """An excerpt at another pitch, in another room: its powers, and its frames' states and places."""
        columns, inside = self._excerpt(row, frames, is_brief, rng)
        # A voice changes little, or a man would become a woman.
        pitch = np.exp(rng.uniform(-1, 1) * (0.04 if self._voiced[row] else 0.11))
        bands = np.interp(_BAND_HERTZ * pitch, _BAND_HERTZ, np.arange(len(_BAND_HERTZ))).round().astype(int)
        states, level = self._measured(row)
        powers = self._powers[row][columns].take(bands, 1) * (self._microphone(level_db, rng) / level)
        powers[~inside] = 0
        places = columns[FRAME_COLUMNS // 2 :: FRAME_COLUMNS] // FRAME_COLUMNS
        states = states[places] * inside[FRAME_COLUMNS // 2 :: FRAME_COLUMNS]
        if self._corpus.kinds[row] == SINGLE and rng.random() < REVERBERANT_SHARE:
            powers += self._reverberation(powers, rng)
            states = np.maximum(states, np.convolve(states == SOUNDING, np.ones(6))[:frames] > 0)
        return powers, states, places

    def _reverberation(self, powers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A room's tail is noise that dies away, and sooner in the treble."""
        seconds, tails = 10 ** rng.uniform(-0.7, 0.3), []
        for part, bands in enumerate(np.split(powers, np.searchsorted(_BAND_HERTZ, [1500, 3000, 5000]), 1)):
            decay = 10 ** (-6 * FRAME_SECONDS / FRAME_COLUMNS / (seconds * 0.8**part))
            tails.append(lfilter([0, 1 - decay], [1, -decay], bands, axis=0))
        bins = MEL_FILTERS.sum(0).clip(1)  # a wider band fluctuates less
        return np.hstack(tails) * rng.gamma(bins, 1 / bins, powers.shape) * 10 ** rng.uniform(-1.5, 0)

    def _excerpt(
        self, row: int, frames: int, is_brief: bool, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The recording's column for each of the mixture's, at another speed, and where it plays at all."""
        corpus, length = self._corpus, len(self._powers[row])
        is_scene, chances = corpus.kinds[row] != SINGLE, 1.0 * (self._measured(row)[0] == SOUNDING)
        if is_scene and corpus.labels[row]:
            chances = self._guesses[row][:, LABELS.index(rng.choice(corpus.labels[row]))].astype(float) + 0.01
        middle = FRAME_COLUMNS * rng.choice(len(chances), p=chances / chances.sum())
        count = frames * FRAME_COLUMNS
        speed = np.exp(rng.uniform(-0.2, 0.2)) if rng.random() < 0.6 else 1
        offsets = np.arange(count) - rng.integers(count // 8, count - count // 8)
        columns = np.floor(middle + offsets * speed).astype(int)
        if is_scene or (corpus.steady[row] and not is_brief and len(chances) > 12 and rng.random() < 0.75):
            if length > np.ptp(columns):
                columns -= min(columns[0], 0) + max(columns[-1] - length + 1, 0)
            return columns % length, np.ones(count, bool)
        if rng.random() < 0.2:  # repeated, with pauses
            columns %= length + rng.integers(FRAME_COLUMNS, 20 * FRAME_COLUMNS)
        inside = (columns >= 0) & (columns < length)
        if rng.random() < (0.6 if is_brief else 0.25):  # one bark, where the clip holds ten
            before, after = rng.integers(2, 15), rng.integers(10 if corpus.steady[row] else 4, 23)
            first, last = middle - before * FRAME_COLUMNS, middle + after * FRAME_COLUMNS
            inside &= (columns > first) & (columns < last)
        return columns.clip(0, length - 1), inside


@cache
def _narrowing(cutoff_hz: float) -> np.ndarray:
    """(bands, bands): a telephone's low-pass filter, followed by the detector's bandwidth extension."""
    bins = (MEL_FILTERS / MEL_FILTERS.max(0) / MEL_FILTERS.sum(0)).T * (cutoff_hz > _BIN_HERTZ)
    spread = mirrored(np.sqrt(bins), cutoff_hz) ** 2 @ MEL_FILTERS
    return np.where(cutoff_hz - 100 > _BAND_HERTZ, np.eye(len(spread)), spread).astype(np.float32)


def _coded(samples: np.ndarray, codec: str, bit_rate: int) -> np.ndarray:
    """At a low bit rate steady noise warbles, and would be taken for a sound."""
    frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
    frame.sample_rate = SAMPLE_RATE
    with av.open(file := io.BytesIO(), "w", format="matroska") as container:
        stream: Any = container.add_stream(codec, SAMPLE_RATE, {"b": str(bit_rate)}, layout="mono")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
    with av.open(io.BytesIO(file.getvalue()), "r") as container:
        decoded = (own for frame in container.decode(audio=0) for own in resampler.resample(frame))
        return np.concatenate([own.to_ndarray()[0] for own in decoded])
