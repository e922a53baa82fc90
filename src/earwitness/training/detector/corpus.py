"""The recordings that the detector trains on, with their labels and their cached band powers."""

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import compress
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

from earwitness.audio.decode import load
from earwitness.detection.encoder import front_end_fingerprint, levelled
from earwitness.formats.label_tables import read_captions
from earwitness.io.tables import label_key, read_table
from earwitness.io.writes import atomic_path
from earwitness.ontology.classes import known_classes
from earwitness.training.clips import Clip, WildClip, most_specific, read_clips, read_extra_clips, read_wild
from earwitness.training.detector.labels import knowledge, named, named_in, with_ancestors

SINGLE, REAL, GENERATED = range(3)


class Corpus:
    """The train rows of the data folder, and its tune rows, which are `held_out`. No test row is read."""

    def __init__(self, data: Path, cache: Path, extra: Path | None = None) -> None:
        wild = read_wild(data)
        everything: list[Clip | WildClip] = [*read_clips(data), *wild, *read_generated(data, wild)]
        everything += read_extra_clips(extra) if extra else []
        self.recordings = [recording for recording in everything if recording.split != "test"]
        self.held_out = np.array([recording.split == "tune" for recording in self.recordings])
        self.kinds = np.array([_kind(recording) for recording in self.recordings])
        self.labels = [named(recording) for recording in self.recordings]
        self.steady = self.holding(["engine", *(s.label for s in known_classes() if s.gap_seconds >= 1.5)])
        self.present, self.absent = knowledge(self.recordings)
        tables = (data / name for name in ("audiocaps/train.csv", "clotho/development.csv"))
        captions = (c for t in tables if t.exists() for clip in read_captions(t) for c in clip.captions)
        self.captioned_sets = Counter(most_specific(named_in([caption])) for caption in captions)
        names = "\n".join("/".join((*r.path.parts[-2:], r.split)) for r in self.recordings)
        self.cache = cache / f"{front_end_fingerprint()}-{zlib.crc32(names.encode()):08x}"

    def holding(self, labels: Sequence[str]) -> np.ndarray:
        """Which recordings hold one of these classes, or a child class of one."""
        return np.array([not with_ancestors(own).isdisjoint(labels) for own in self.labels])

    def computed(self, name: str, function: Callable[[int, np.ndarray], np.ndarray]) -> list[np.ndarray]:
        """`function(row, samples)` of every recording, cached under `name`."""
        values, ends = self.cache / f"{name}.npy", self.cache / f"{name}-ends.npy"
        if not ends.exists():
            shown = track(self.recordings, f"Computing {name}", console=Console(stderr=True), transient=True)
            arrays = [function(row, levelled(load(recording.path))) for row, recording in enumerate(shown)]
            for path, array in (values, np.concatenate(arrays)), (ends, np.cumsum([*map(len, arrays)])):
                with atomic_path(path) as partial, partial.open("wb") as file:
                    np.save(file, array)
        return np.split(np.asarray(np.load(values, mmap_mode="r")), np.load(ends)[:-1])

    def balance(self, chosen: np.ndarray) -> np.ndarray:
        """Chances that even out classes, then the sets within a class, then the sources within a set."""
        keys = []
        for one, labels in compress(zip(self.recordings, self.labels, strict=True), chosen):
            source = one.source if isinstance(one, Clip) else one.captions or one.path
            keys.append([(label, one.set, source) for label in labels or [""]])
        takes = Counter(key for row in keys for key in row)
        in_set, in_class = Counter(key[:2] for key in takes), Counter(key[0] for key in takes)
        weights = np.zeros(len(chosen))
        weights[chosen] = [
            max(1 / (takes[key] ** 0.7 * (in_set[key[:2]] * in_class[key[0]]) ** 0.3) for key in row)
            for row in keys
        ]
        return weights / weights.sum()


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


def _kind(recording: Clip | WildClip) -> int:
    return SINGLE if isinstance(recording, Clip) else GENERATED if recording.set == "generated" else REAL
