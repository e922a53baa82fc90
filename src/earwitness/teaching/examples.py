"""The user's folder of examples, and variations of each: other rooms, noise, speed and level."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path

import numpy as np
from more_itertools import constrained_batches

from earwitness.audio.decode import load
from earwitness.audio.mixing import at_level, levels_db, looped, noise, sounding, trimmed
from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.detection.audibility import audible_frames
from earwitness.detection.encoder import FRAME_SAMPLES, whole_frames
from earwitness.detection.frames import Frames
from earwitness.errors import EarwitnessError
from earwitness.io.tables import label_key
from earwitness.store.inputs import files_under, is_media, may_be_media
from earwitness.teaching.matching import features_of
from earwitness.teaching.reviews import Review, current

BACKGROUND = "background"
LONGEST_READ_SECONDS = 300
LONGEST_EXAMPLE_SECONDS = 20
MOST_EXAMPLES = 2000
PCM_SCALE = 32767
SCENE_FRAMES = 125
MARGIN_FRAMES = 3
LONGEST_VARIED_SECONDS = 3
BACKDROP_DB = (-50.0, -36.0)

Hear = Callable[[np.ndarray], Frames]


@dataclass(frozen=True)
class Take:
    """Mono 16 kHz samples, named by their path under the folder of examples."""

    name: str
    samples: np.ndarray


@dataclass(frozen=True)
class Examples:
    sounds: dict[str, list[Take]] = field(default_factory=dict)
    background: list[Take] = field(default_factory=list)
    reviews: list[Review] = field(default_factory=list)

    def plus(self, newer: "Examples") -> "Examples":
        """A recording that is given again is kept once, under its newer label."""
        again = {pcm(take.samples) for takes in (*newer.sounds.values(), newer.background) for take in takes}
        spelling = {label_key(label): label for label in (*self.sounds, *newer.sounds)}
        sounds: dict[str, list[Take]] = {label: [] for label in spelling.values()}
        for label, takes in self.sounds.items():
            sounds[spelling[label_key(label)]] += [take for take in takes if pcm(take.samples) not in again]
        for label, takes in newer.sounds.items():
            sounds[label] += takes
        background = [take for take in self.background if pcm(take.samples) not in again] + newer.background
        reviews = [*self.reviews, *newer.reviews]
        standing = set(map(id, current([review.verdict for review in reviews])))
        named = {label: _named_apart(takes) for label, takes in sounds.items() if takes}
        kept = [review for review in reviews if id(review.verdict) in standing]
        return Examples(named, _named_apart(background), kept)


def pcm(samples: np.ndarray) -> bytes:
    """The samples as 16-bit integers, which is how a model file stores them."""
    return np.rint(samples / max(1, np.abs(samples).max()) * PCM_SCALE).astype("<i2").tobytes()


def _named_apart(takes: list[Take]) -> list[Take]:
    named: dict[str, Take] = {}
    for take in reversed(takes):
        names = chain([take.name], (f"{take.name} (earlier, {number})" for number in count(1)))
        name = next(name for name in names if name not in named)
        named[name] = Take(name, take.samples)
    return list(reversed(named.values()))


def read_examples(folder: Path, warnings: list[str]) -> Examples:
    """`warnings` gets a line for each file that is left out or cut short."""
    recordings = _recordings_by_label(folder, warnings)
    if sum(map(len, recordings.values())) > MOST_EXAMPLES:
        raise EarwitnessError(f"{folder}: over {MOST_EXAMPLES:,} recordings; a few of each sound are enough")
    examples = Examples()
    for label, paths in recordings.items():
        faults: list[str] = []
        if label_key(label) == BACKGROUND:
            examples.background.extend(_read(paths, folder, warnings))
        elif takes := list(_sounding(_read(paths, folder, faults), faults)):
            examples.sounds[label] = takes
        else:
            cause = faults[0] if faults else "it is empty"
            raise EarwitnessError(f"{folder / label}: no example to learn from: {cause}")
        warnings += faults
    if not examples.sounds and not examples.background:
        needed = "reviewed timelines, or a folder of recordings for each sound"
        raise EarwitnessError(f"{folder}: needs {needed}, as in {folder}/my kettle/1.wav")
    return examples


def _recordings_by_label(folder: Path, warnings: list[str]) -> dict[str, list[Path]]:
    try:
        entries = sorted(entry for entry in folder.iterdir() if _is_wanted(entry))
    except OSError as error:
        raise EarwitnessError(f"{folder}: cannot read: {error.strerror}") from error
    found: dict[str, list[Path]] = {}
    for entry in entries:
        if not entry.is_dir():
            warnings.append(f"{entry.name}: left out, as it is in no sound's folder")
            continue
        # macOS stores an accent apart from its letter.
        label = unicodedata.normalize("NFC", entry.name.encode(errors="replace").decode()).strip()
        if twin := next((other for other in found if label_key(other) == label_key(label)), None):
            raise EarwitnessError(f'{folder}: "{twin}" and "{label}" are one name; merge them or rename one')
        found[label] = list(filter(_is_wanted, files_under(entry)))
    return found


def _is_wanted(path: Path) -> bool:
    """Whether it is a folder or may be audio, and is nothing that an operating system left there."""
    is_litter = path.name.startswith(".") or path.name in ("__MACOSX", "Thumbs.db", "desktop.ini")
    return not is_litter and (path.is_dir() or is_media(path) or may_be_media(path))


def _read(paths: list[Path], folder: Path, warnings: list[str]) -> Iterator[Take]:
    for path in paths:
        name = path.relative_to(folder).as_posix().encode(errors="replace").decode()
        try:
            samples = load(path, end=LONGEST_READ_SECONDS + 1)
        except EarwitnessError as error:
            warnings.append(f"{error} (left out)")
            continue
        if len(samples) > LONGEST_READ_SECONDS * SAMPLE_RATE:
            warnings.append(f"{name}: only its first {LONGEST_READ_SECONDS // 60} minutes are read")
        if len(samples):
            yield Take(name, samples)
        else:
            warnings.append(f"{name}: left out, as it holds no samples")


def _sounding(takes: Iterator[Take], warnings: list[str]) -> Iterator[Take]:
    """Leaves out silent takes, and cuts long ones to begin a second before their first sound."""
    longest = LONGEST_EXAMPLE_SECONDS * SAMPLE_RATE
    for take in takes:
        name, samples = take.name, take.samples
        if not audible_frames(whole_frames(samples).reshape(-1, FRAME_SAMPLES)).any():
            warnings.append(f"{name}: left out, as it is silent")
        elif len(samples) <= longest:
            yield take
        else:
            onset = int(active_frames(samples).argmax()) * FRAME_SAMPLES
            first = min(max(onset - SAMPLE_RATE, 0), len(samples) - longest)
            used = f"only {LONGEST_EXAMPLE_SECONDS} s are used, from {first / SAMPLE_RATE:.0f} s on"
            warnings.append(f"{name}: {used}")
            yield Take(name, samples[first : first + longest])


@dataclass(frozen=True)
class View:
    """One variation of take number `take`: (frames, width) features, and the frames in which it sounds."""

    take: int
    features: np.ndarray
    active: np.ndarray


def active_frames(samples: np.ndarray) -> np.ndarray:
    steps = sounding(levels_db(whole_frames(samples), FRAME_SAMPLES // 4))
    return steps.reshape(-1, 4).max(axis=1)


def as_recorded(takes: Sequence[np.ndarray], hear: Hear) -> Iterator[View]:
    return (View(index, features_of(hear(take)), active_frames(take)) for index, take in enumerate(takes))


def varied(
    takes: Sequence[np.ndarray],
    hear: Hear,
    rng: np.random.Generator,
    backdrops: Sequence[np.ndarray] = (),
    backdrop_db: tuple[float, float] = BACKDROP_DB,
) -> Iterator[View]:
    """One new view of each take.

    Several are laid end to end, so that each has neighbours, as in a recording.
    """
    altered = ((index, _altered(takes[index], rng)) for index in rng.permutation(len(takes)).tolist())
    for scene in constrained_batches(altered, SCENE_FRAMES * FRAME_SAMPLES, get_len=lambda one: len(one[1])):
        mixed = np.concatenate([sound for _, sound in scene])
        mixed += noise(len(mixed), rng.uniform(-75, -40), rng, slope=rng.uniform(0, 2))
        if backdrops and rng.random() < 0.75:
            backdrop = backdrops[int(rng.integers(len(backdrops)))].astype(np.float32)
            mixed += at_level(looped(backdrop, len(mixed)), rng.uniform(*backdrop_db))
        features = features_of(hear(mixed))
        for index, sound in scene:
            active = active_frames(sound)
            yield View(index, features[: len(active)], active)
            features = features[len(active) :]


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
