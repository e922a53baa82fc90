"""Each take as it might be heard another time: in other rooms, over noise, a little higher or lower."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from earwitness.audio.mel import SAMPLE_RATE
from earwitness.datasets.scenes import at_level, levels_db, looped, noise, sounding, trimmed
from earwitness.events.encoder import FRAME_SAMPLES, Encoder, whole_frames

SCENE_FRAMES = 125
MARGIN_FRAMES = 3
LONGEST_VARIED_SECONDS = 3


@dataclass(frozen=True)
class View:
    """One hearing of take number `take`: (frames, width) features, and the frames in which it sounds."""

    take: int
    features: np.ndarray
    active: np.ndarray


def active_frames(samples: np.ndarray) -> np.ndarray:
    steps = sounding(levels_db(whole_frames(samples), FRAME_SAMPLES // 4))
    return steps.reshape(-1, 4).max(axis=1)


def as_recorded(takes: Sequence[np.ndarray], encoder: Encoder) -> Iterator[View]:
    return (View(index, encoder.encode(take), active_frames(take)) for index, take in enumerate(takes))


def varied(
    takes: Sequence[np.ndarray],
    encoder: Encoder,
    rng: np.random.Generator,
    backdrops: Sequence[np.ndarray] = (),
) -> Iterator[View]:
    """One new view of each take. They share scenes, as the encoder hears a sound among its neighbours."""
    scene: dict[int, np.ndarray] = {}
    for index in rng.permutation(len(takes)).tolist():
        sound = _altered(takes[index], rng)
        if sum(map(len, [sound, *scene.values()])) > SCENE_FRAMES * FRAME_SAMPLES:
            yield from _heard_together(scene, encoder, rng, backdrops)
            scene = {}
        scene[index] = sound
    if scene:
        yield from _heard_together(scene, encoder, rng, backdrops)


def _altered(take: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A stretch of the take at another speed, tone and level, with a silent margin, in whole frames."""
    sound: np.ndarray = trimmed(take).astype(np.float32)
    length = min(len(sound), LONGEST_VARIED_SECONDS * SAMPLE_RATE)
    around = rng.choice(np.flatnonzero(active_frames(sound))) * FRAME_SAMPLES
    sound = sound[np.clip(around - length // 2, 0, len(sound) - length) :][:length]
    sound = np.interp(np.arange(0, length, np.exp(rng.normal(0, 0.03))), np.arange(length), sound)
    margin = MARGIN_FRAMES * FRAME_SAMPLES
    sound = whole_frames(np.pad(sound, (margin + int(rng.integers(FRAME_SAMPLES)), margin)))
    size = 1 << (len(sound) + SAMPLE_RATE // 2).bit_length()
    sound = np.fft.irfft(np.fft.rfft(sound, size) * _channel(size, rng))[: len(sound)]
    return at_level(sound, rng.uniform(-32, -20))


def _channel(size: int, rng: np.random.Generator) -> np.ndarray:
    """The spectrum of another microphone and, half of the time, another room."""
    response = np.zeros(SAMPLE_RATE // 2, np.float32)
    if rng.random() < 0.5:
        tail = rng.standard_normal(len(response)) * np.exp(-np.arange(len(response)) / rng.uniform(300, 1400))
        response += tail / np.linalg.norm(tail) * rng.uniform(0.2, 1)
    response[0] = 1
    octaves = np.log2(np.fft.rfftfreq(size, 1 / SAMPLE_RATE) + 50)
    gains_db = np.interp(octaves, np.linspace(octaves[0], octaves[-1], 6), rng.normal(0, 3, 6))
    return np.fft.rfft(response, size) * 10 ** (gains_db / 20)


def _heard_together(
    sounds: dict[int, np.ndarray], encoder: Encoder, rng: np.random.Generator, backdrops: Sequence[np.ndarray]
) -> Iterator[View]:
    mixed = np.concatenate(list(sounds.values()))
    mixed += noise(len(mixed), rng.uniform(-75, -40), rng, slope=rng.uniform(0, 2))
    if backdrops and rng.random() < 0.5:
        backdrop = backdrops[int(rng.integers(len(backdrops)))].astype(np.float32)
        mixed += at_level(looped(backdrop, len(mixed)), rng.uniform(-50, -36))
    features, first = encoder.encode_window(mixed), 0
    for index, sound in sounds.items():
        active = active_frames(sound)
        yield View(index, features[first : first + len(active)], active)
        first += len(active)
