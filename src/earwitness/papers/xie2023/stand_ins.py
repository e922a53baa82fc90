"""Not in the paper: the built-in detector in the place of the paper's SED."""

from collections.abc import Sequence

import numpy as np

from earwitness.captioning.temporal import columns
from earwitness.detection.frames import Frames
from earwitness.detection.segment import segment
from earwitness.networks.features import FeatureExtractor, Sound
from earwitness.papers.stand_ins import detector
from earwitness.papers.xie2023.tags import released_tag
from earwitness.timeline import Event


class BuiltInSed:
    """The authors' rule gives the tag, from the events that the detector's own thresholds find."""

    def __init__(self, extractor: FeatureExtractor) -> None:
        self.extractor, self.name, self.width = extractor, f"sed-{extractor.name}", extractor.width

    def tag(self, sound: Sound) -> int:
        hop, labels = self.extractor.hop_seconds, self.extractor.labels
        names = [each.label for each in detector().classes]
        events = events_in(sound.frames(self.extractor).numpy(), labels, hop)
        spans = [(names.index(e.label), round(e.start / hop), round(e.end / hop)) for e in events]
        return released_tag(spans)


def events_in(scores: np.ndarray, labels: Sequence[str], hop: float) -> list[Event]:
    """From (frames, labels), `hop` seconds apart."""
    scores = columns(scores, labels, [each.label for each in detector().classes])
    found = segment([Frames(0, len(scores) * hop, hop, scores, scores.max(1) > 0)], detector().classes)
    return [event for detections in found for event in detections.closed]
