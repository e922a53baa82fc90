"""Adds to a detector's frames the features that taught sounds and the papers' captioners read."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, tee

import numpy as np

from earwitness.detection.builtin import BuiltInDetector
from earwitness.detection.encoder import Encoder
from earwitness.detection.frames import Detector, Frames


def with_encoder_features(detector: Detector) -> Detector:
    """The built-in detector, alone or with a tagger, gains `features`. Any other stays as it is."""
    probe = _probe(detector)
    if probe.features is None and probe.cnn_features is not None:
        return _Extended(detector, "features", Encoder().stream)
    return detector


def with_all_features(detector: Detector) -> Detector | None:
    """Its frames have `features` and `cnn_features`. None if they are not the built-in 80 ms frames."""
    probe = _probe(detector)
    if (detector.sample_rate, probe.hop_seconds) != (BuiltInDetector.sample_rate, Encoder.hop_seconds):
        return None
    if probe.cnn_features is None:
        shipped = BuiltInDetector()

        def cnn_features(blocks: Iterable[np.ndarray], live: bool) -> Iterator[np.ndarray]:
            return (np.asarray(frames.cnn_features) for frames in shipped.detect(blocks, live=live))

        detector = _Extended(detector, "cnn_features", cnn_features)
    return with_encoder_features(detector)


def _probe(detector: Detector) -> Frames:
    return next(detector.detect([np.zeros(detector.sample_rate // 2, np.float32)]))


class _Extended:
    """`compute(blocks, live)` gives the (frames, width) values of the `field`, in blocks of any length."""

    def __init__(self, detector: Detector, field: str, compute: Callable[..., Iterator[np.ndarray]]) -> None:
        self.name, self.sample_rate, self.classes = detector.name, detector.sample_rate, detector.classes
        self._detector, self._field, self._compute = detector, field, compute

    def detect(
        self, blocks: Iterable[np.ndarray], *, start: float = 0.0, live: bool = False
    ) -> Iterator[Frames]:
        own, copy = tee(blocks)
        rows = chain.from_iterable(self._compute(copy, live))
        for frames in self._detector.detect(own, start=start, live=live):
            values = np.stack(list(islice(rows, len(frames.scores))))
            yield replace(frames, **{self._field: values})  # type: ignore[arg-type]
