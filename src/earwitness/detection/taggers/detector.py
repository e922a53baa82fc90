"""A tagger says what sounds, and the built-in detector says when. docs/taggers.md has the method."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, pairwise, tee
from typing import Protocol

import numpy as np

from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.audio.windows import Windowing, windows
from earwitness.detection.encoder import FRAME_SAMPLES, whole_frames
from earwitness.detection.frames import Detector, Frames
from earwitness.detection.taggers.fusion import Fusion, Mixer
from earwitness.detection.taggers.timing import CONTEXT_FRAMES, band_levels, mean_tags, similarity, stretches
from earwitness.ontology.classes import SoundClass

# Taggers take a very quiet recording for silence, but lose a little when all audio is brought to full level.
LEAST_PEAK, PEAK_FRAMES = 0.1, 125


class Tagger(Protocol):
    """`class_names` are AudioSet's ids or names, or any others. `Family` explains the other fields."""

    name: str
    class_names: Sequence[str]
    windows: Windowing
    longest_frames: int
    thresholds: tuple[float, float]

    def tag(self, samples: np.ndarray) -> np.ndarray:
        """A probability for each class, of at least `windows.length` frames of 16 kHz audio."""


class FusedDetector:
    """It has the tagger's classes. Beside a tagger of most of AudioSet, it has all the built-in ones too."""

    sample_rate = SAMPLE_RATE

    def __init__(self, tagger: Tagger, built_in: Detector, fusion: Fusion | None = None) -> None:
        self.name = f"{tagger.name} + {built_in.name}"
        self._tagger, self._built_in = tagger, built_in
        alone, child = tagger.thresholds
        self._fusion = fusion or Fusion(alone_threshold=alone, kind_threshold=child)
        self._mixer = Mixer(tagger.class_names, built_in.classes, self._fusion)
        self.classes: Sequence[SoundClass] = self._mixer.classes

    def detect(
        self, blocks: Iterable[np.ndarray], *, start: float = 0.0, live: bool = False
    ) -> Iterator[Frames]:
        ours, theirs = tee(blocks)
        frames = self._excerpt_frames(theirs, live)
        tagged = (
            self._tagged(block, list(islice(frames, len(block.scores))))
            for block in self._built_in.detect(ours, start=start, live=live)
        )
        # A file's block waits for the next, so that a sound on their border is heard whole.
        pairs = ((each, None) for each in tagged) if live else pairwise(chain(tagged, [None]))
        before = None
        for current, following in pairs:
            assert current
            block, own = current
            earlier: list[np.ndarray] = [before[-CONTEXT_FRAMES:]] if before is not None else []
            later = [following[1][:CONTEXT_FRAMES]] if following else []
            context = np.concatenate([*earlier, own, *later])
            first = len(earlier[0]) if earlier else 0
            inside = slice(first, first + len(own))
            before = context[: inside.stop]
            weights = similarity(
                context["bands"], context["built_in"], context["audible"], inside, self._fusion.likeness
            )
            scores = self._mixer.fuse(mean_tags(weights, context["tags"]), block.scores)
            yield replace(block, scores=scores * block.audible[:, None])

    def _excerpt_frames(
        self, blocks: Iterable[np.ndarray], live: bool
    ) -> Iterator[tuple["_Excerpt", np.ndarray]]:
        """For each frame, the excerpt whose tags stand for it, and its own samples."""
        tagger, longest = self._tagger, 0 if live else self._tagger.longest_frames
        layout = Windowing(hop=3 * longest, slack=longest) if longest else tagger.windows
        peaks: deque[float] = deque(maxlen=1 if longest else PEAK_FRAMES // layout.hop)
        for window in windows(blocks, FRAME_SAMPLES, layout):
            frames = whole_frames(window.samples).reshape(-1, FRAME_SAMPLES)[window.kept]
            excerpts = [(window.samples[-layout.length * FRAME_SAMPLES :], frames)]
            if longest:
                lengths = stretches(band_levels(frames), tagger.windows.hop, longest)
                excerpts = [(part.ravel(), part) for part in np.split(frames, np.cumsum(lengths)[:-1])]
            for samples, own in excerpts:
                peaks.append(float(np.abs(samples).max()))
                excerpt = _Excerpt(tagger, self._mixer, samples, max(1.0, LEAST_PEAK / max(*peaks, 1e-9)))
                yield from ((excerpt, frame) for frame in own)

    def _tagged(
        self, block: Frames, frames: list[tuple["_Excerpt", np.ndarray]]
    ) -> tuple[Frames, np.ndarray]:
        """The block, and a record of what is known of each of its frames."""
        bands = band_levels(np.stack([samples for _, samples in frames]))
        widths = {"tags": len(self._mixer.tagged), "built_in": block.scores.shape[1], "bands": bands.shape[1]}
        known = np.zeros(
            len(frames), [*((name, "f4", (n,)) for name, n in widths.items()), ("audible", "f4")]
        )
        known["built_in"], known["bands"], known["audible"] = block.scores, bands, block.audible
        tags = known["tags"]
        for frame in np.flatnonzero(block.audible):
            tags[frame] = frames[frame][0].tags
        return block, known


@dataclass
class _Excerpt:
    """One window or stretch for the tagger. It is run only if one of its frames turns out to be audible."""

    tagger: Tagger
    mixer: Mixer
    samples: np.ndarray
    gain: float

    @cached_property
    def tags(self) -> np.ndarray:
        length = max(self.tagger.windows.length * FRAME_SAMPLES, len(self.samples))
        samples = np.zeros(length, np.float32)
        samples[: len(self.samples)] = self.samples * self.gain
        return self.mixer.with_kinds(self.tagger.tag(samples))
