"""What a captioner is, and how one is found by name."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Protocol

import numpy as np

from earwitness.errors import needs_extra
from earwitness.events.frames import Frames
from earwitness.language.neural import FILE_NAME, NeuralNarrator
from earwitness.language.passages import Passage
from earwitness.language.rules import RuleNarrator

DEFAULT = "neural"  # whichever measures best in benchmarks/captions.py


@dataclass(frozen=True)
class Evidence:
    """What there is of a passage beside its events.

    `audio` decodes the passage's samples at a given rate; it is None on a pipe and without a recording.
    """

    frames: Frames | None = None
    audio: Callable[[int], np.ndarray] | None = None


class Captioner(Protocol):
    name: str

    def caption(self, passage: Passage, evidence: Evidence, tag: int | None) -> str:
        """One sentence about the passage. `tag` is the user's wish, if there is one."""


def load_captioner(name: str | None = None) -> Captioner:
    """The default, "rules", "neural", a folder made by `earwitness train`, or a hub id."""
    name = name or DEFAULT
    if name == "rules":
        return RuleNarrator()
    if name == "neural":
        return NeuralNarrator()
    if (trained := Path(name, FILE_NAME)).is_file():
        return NeuralNarrator(trained, name)
    with needs_extra("train", f"the captioner {name}"):
        return import_module("earwitness.training.captioning.runtime").load_captioner(name)
