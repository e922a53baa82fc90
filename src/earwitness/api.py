"""`earwitness.describe`: the command of the same name as one call."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from earwitness.audio.decode import Samples
from earwitness.batch.reading import Reader
from earwitness.errors import EarwitnessError, UsageError
from earwitness.settings import Settings
from earwitness.timeline import Timeline

PathLike = str | os.PathLike[str]


def describe(
    source: PathLike | BinaryIO | np.ndarray | None = None,
    *,
    sample_rate: int | None = None,
    events: PathLike | None = None,
    detector: PathLike = Settings.detector,
    captioner: PathLike | None = None,
    hierarchy: PathLike = Settings.hierarchy,
    sounds: PathLike | None = None,
    only: str | Iterable[str] = (),
    ignore: str | Iterable[str] = (),
    sensitivity: float = Settings.sensitivity,
    candidates: bool = False,
    tag: int | None = None,
    channel: int | None = None,
    start: float = 0.0,
    end: float | None = None,
) -> Timeline:
    """Say what happens in one recording, when, and in what order.

    `source` is a media file, a saved JSON timeline, an open binary file, or an array of samples
    (mono, or channels along its shorter axis) with its `sample_rate`. With `events`, a table of
    events stands in for the audio. The other arguments are the command's flags.
    Raises EarwitnessError, with the file and the cause, on input that cannot be read.
    """
    settings = Settings(
        detector=os.fspath(detector),
        captioner=None if captioner is None else os.fspath(captioner),
        hierarchy=os.fspath(hierarchy),
        sounds=None if sounds is None else Path(sounds),
        only=_labels(only),
        ignore=_labels(ignore),
        sensitivity=sensitivity,
        candidates=candidates,
        tag=tag,
        channel=channel,
        start=start,
        end=end,
    )
    reader = Reader(settings)
    recording = Path(source) if isinstance(source, str | os.PathLike) else source
    if events is not None:
        told = reader.retell_table(Path(events), [recording] if isinstance(recording, Path) else [])
        if len(told) > 1:
            raise EarwitnessError(
                f"{events}: it lists {len(told)} recordings; give one of them as the source"
            )
        return told[0][1]
    if recording is None:
        raise UsageError("give a recording, or events=")
    if isinstance(recording, np.ndarray):
        if sample_rate is None:
            raise UsageError("an array of samples needs its sample_rate")
        return reader.listener.listen(Samples(recording, sample_rate))
    return reader.read(recording)


def _labels(given: str | Iterable[str]) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, given.split(",") if isinstance(given, str) else given)))
