"""What the detector trains on: every recording alone, and mixtures of them, encoded once and cached."""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

from earwitness.audio.decode import load
from earwitness.detection.encoder import FRAME_SAMPLES, Encoder, front_end_fingerprint
from earwitness.formats.label_tables import read_captions
from earwitness.io.tables import label_key, read_table
from earwitness.io.writes import atomic_path
from earwitness.ontology.classes import known_classes
from earwitness.training.clips import (
    Clip,
    WildClip,
    read_clips,
    read_extra_clips,
    read_wild,
)
from earwitness.training.detector.bands import band_powers, to_bels
from earwitness.training.detector.labels import knowledge, most_specific, named, named_in, with_ancestors
from earwitness.training.detector.mixtures import (
    UNSURE,
    Draw,
    Draws,
    Mixture,
    Palette,
    activity,
    mix_dense,
    mix_scenes,
    mix_sparse,
)
from earwitness.training.detector.spectrogram_cnn import FRAME_COLUMNS

MIXTURES_PER_SHARD = 500
# Shards take these kinds in turn. One in five is made of held-out recordings alone.
_SHARD_KINDS = mix_dense, mix_scenes, mix_sparse
SINGLE, REAL, GENERATED, RENDERED = range(4)
Recording = Clip | WildClip


@dataclass(frozen=True)
class Example:
    """(frames, width) encoder features, (columns, bands) log10 powers, and the recordings in them."""

    features: np.ndarray
    bels: np.ndarray
    parts: list[tuple[int, np.ndarray]]
    kind: int
    held_out: bool


class Corpus:
    """The train and tune rows of the data folder, whose tune rows are `held_out`. No test row is read."""

    def __init__(self, data: Path, cache: Path, extra: Path | None = None) -> None:
        wild = read_wild(data)
        everything: list[Recording] = [*read_clips(data), *wild, *read_generated(data, wild)]
        everything += read_extra_clips(extra) if extra else []
        self.recordings = [recording for recording in everything if recording.split != "test"]
        self.held_out = np.array([recording.split == "tune" for recording in self.recordings])
        self.kinds = np.array([_kind(recording) for recording in self.recordings])
        self.labels = [named(recording) for recording in self.recordings]
        steady = {"engine", *(sound.label for sound in known_classes() if sound.gap_seconds >= 1.5)}
        self.steady = np.array([not steady.isdisjoint(labels) for labels in self.labels])
        self.voiced = np.array(["speech" in with_ancestors(labels) for labels in self.labels])
        self.known = knowledge(self.recordings)
        self._data, self._encoder = data, Encoder()
        names = "\n".join("/".join((*r.path.parts[-2:], r.split)) for r in self.recordings)
        self.name = f"{Encoder.name}-{front_end_fingerprint()}-{zlib.crc32(names.encode()):08x}"
        self._cache = cache / self.name

    def alone(self) -> list[Example]:
        """One example for each recording, in their order."""
        if not (path := self._cache / "alone.npz").exists():
            self._encode(map(self._as_it_is, range(len(self.recordings))), len(self.recordings), path)
        rows = zip(_read(path), self.kinds.tolist(), self.held_out.tolist(), strict=True)
        return [Example(*item, kind, held_out) for item, kind, held_out in rows]

    def mixtures(self, shard: int) -> list[Example]:
        """The same shard always holds the same mixtures."""
        held_out, mix = shard % 5 == 3, _SHARD_KINDS[shard % len(_SHARD_KINDS)]
        if not (path := self._cache / f"mixtures-{shard}.npz").exists():
            rooms = [load(room) for room in sorted((self._data / "rooms").glob("*.flac"))]
            palette = Palette(
                self.audio, self.steady, self.voiced, rooms, self.draws(self.held_out == held_out)
            )
            rng = np.random.default_rng(shard)
            self._encode((mix(palette, rng) for _ in range(MIXTURES_PER_SHARD)), MIXTURES_PER_SHARD, path)
        return [Example(*item, RENDERED, held_out) for item in _read(path)]

    def balance(self, chosen: np.ndarray) -> np.ndarray:
        """Chances that even out classes, then the sets within a class, then the sources within a set."""
        keys = [
            [
                (label, r.set, r.source if isinstance(r, Clip) else r.captions or r.path)
                for label in labels or [""]
            ]
            for r, labels in compress(zip(self.recordings, self.labels, strict=True), chosen)
        ]
        takes = Counter(key for row in keys for key in row)
        in_set, in_class = Counter(key[:2] for key in takes), Counter(key[0] for key in takes)
        weights = np.zeros(len(chosen))
        weights[chosen] = [
            max(1 / (takes[key] ** 0.7 * (in_set[key[:2]] * in_class[key[0]]) ** 0.3) for key in row)
            for row in keys
        ]
        return weights / weights.sum()

    def draws(self, usable: np.ndarray) -> Draws:
        def draw(*groups: np.ndarray, weights: np.ndarray | float = 1.0) -> Draw:
            chances = sum(self.balance(usable & group) for group in groups if (usable & group).any())
            totals = np.cumsum(chances * weights)
            return lambda rng: int(np.searchsorted(totals, rng.random() * totals[-1], side="right"))

        single, real, generated = (self.kinds == kind for kind in (SINGLE, REAL, GENERATED))
        mentions = Counter(label for labels in self.captioned_sets.elements() for label in labels)
        commonness = np.sqrt([1 + max((mentions[label] for label in own), default=0) for own in self.labels])
        return Draws(
            sound=draw(single),
            common_sound=draw(single & ~self.voiced, weights=commonness),
            voice=draw(single & self.voiced),
            scene=draw(real, generated, generated),
            voiced_scene=draw(real & self.voiced, generated & self.voiced),
        )

    @cached_property
    def captioned_sets(self) -> Counter[tuple[str, ...]]:
        """How often each set of classes is named by a training caption of AudioCaps or Clotho."""
        tables = (self._data / name for name in ("audiocaps/train.csv", "clotho/development.csv"))
        clips = (clip for table in tables if table.exists() for clip in read_captions(table))
        return Counter(most_specific(named_in([caption])) for clip in clips for caption in clip.captions)

    @cached_property
    def audio(self) -> list[np.ndarray]:
        return [load(recording.path).astype(np.float16) for recording in _shown(self.recordings, "Decoding")]

    def _as_it_is(self, index: int) -> Mixture:
        samples = self.audio[index].astype(np.float32)
        unsure = np.full(-(-len(samples) // FRAME_SAMPLES), UNSURE)
        return Mixture(samples, [(index, activity(samples) if self.kinds[index] == SINGLE else unsure)])

    def _encode(self, mixtures: Iterable[Mixture], count: int, path: Path) -> None:
        features, bels, owners, states = [], [], [], []
        for number, mixture in enumerate(_shown(mixtures, f"Encoding {path.stem}", count)):
            features.append(self._encoder.encode(mixture.samples).astype(np.float16))
            bels.append(to_bels(band_powers(mixture.samples)).astype(np.float16))
            owners += [(number, index) for index, _ in mixture.parts]
            states += [state.astype(np.int8) for _, state in mixture.parts]
        for ending, arrays in ((".npy", features), (".bels.npy", bels)):
            with atomic_path(path.with_suffix(ending)) as partial, partial.open("wb") as file:
                np.save(file, np.concatenate(arrays))
        with atomic_path(path) as partial, partial.open("wb") as file:
            np.savez(file, frames=[len(f) for f in features], owners=owners, states=np.concatenate(states))


def read_generated(data: Path, wild: Sequence[WildClip]) -> list[WildClip]:
    """Text-to-audio clips, captioned by their prompts. Those made from a tune row's caption are tune rows."""
    if not (manifest := data / "generated" / "manifest.csv").exists():
        return []
    rows = list(read_table(manifest, dict.fromkeys(("path", "prompt", "youtube_id"), ())))
    tune = {clip.path.stem for clip in wild if clip.split == "tune"}
    held_out = {label_key(row.text("prompt")) for row in rows if row.get("youtube_id") in tune}
    return [
        WildClip(manifest.parent / row.text("path"), (), (), False, (prompt,), (), "generated", split)
        for row in rows
        for prompt in [row.text("prompt")]
        for split in ["tune" if label_key(prompt) in held_out else "train"]
    ]


def _kind(recording: Recording) -> int:
    return SINGLE if isinstance(recording, Clip) else GENERATED if recording.set == "generated" else REAL


def _read(path: Path) -> Iterable[tuple[np.ndarray, np.ndarray, list[tuple[int, np.ndarray]]]]:
    with np.load(path) as index:
        frames, owners, states = index["frames"], index["owners"], index["states"]
    parts: list[list[tuple[int, np.ndarray]]] = [[] for _ in frames]
    pieces = np.split(states, np.cumsum(frames[owners[:, 0]])[:-1])
    for (number, recording), state in zip(owners.tolist(), pieces, strict=True):
        parts[number].append((recording, state))
    features, bels = (np.asarray(np.load(path.with_suffix(e), mmap_mode="r")) for e in (".npy", ".bels.npy"))
    ends = np.cumsum(frames)[:-1]
    return zip(np.split(features, ends), np.split(bels, ends * FRAME_COLUMNS), parts, strict=True)


def _shown(items: Iterable | Sequence, description: str, total: int | None = None) -> Iterable:
    return track(items, description, total, console=Console(stderr=True), transient=True)
