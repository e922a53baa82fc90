"""Frame scores as sed_scores_eval reads them. They are too many to keep, so they are streamed."""

from collections.abc import Sequence
from typing import TextIO

from earwitness.events.classes import SoundClass
from earwitness.events.frames import Frames
from earwitness.export.fields import tab_field


class ScoreWriter:
    """Writes the header at once, then one row a frame. Each offset is exactly the next onset."""

    def __init__(self, stream: TextIO, classes: Sequence[SoundClass]) -> None:
        self._stream = stream
        self._row = "%.3f\t%.3f" + "\t%.4f" * len(classes) + "\n"
        self._onset: float | None = None
        stream.write("\t".join(["onset", "offset", *(tab_field(sound.label) for sound in classes)]) + "\n")

    def write(self, frames: Frames) -> None:
        onset = round(frames.start, 3) if self._onset is None else self._onset
        for count, scores in enumerate(frames.scores.tolist(), 1):
            offset = round(min(frames.start + count * frames.hop_seconds, frames.end), 3)
            if offset > onset:
                self._stream.write(self._row % (onset, offset, *scores))
                onset = offset
        self._onset = onset
