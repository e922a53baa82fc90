"""Finds each model by the name that the user gave. The only way from the product into `papers`."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from earwitness.activities import model
from earwitness.activities.recognise import Hierarchy, Recogniser
from earwitness.captioning import narrator, temporal
from earwitness.captioning.rules import Captioner, RuleNarrator
from earwitness.detection.builtin import DESCRIPTION_FILE, BuiltInDetector
from earwitness.detection.frames import Detector
from earwitness.detection.taggers.detector import FusedDetector
from earwitness.detection.taggers.files import locate_tagger
from earwitness.detection.taggers.network import OnnxTagger
from earwitness.errors import EarwitnessError, needs_extra
from earwitness.io.machine import WEIGHTS


def load_detector(name: str = "built-in", threads: int | None = None, sounds: Path | None = None) -> Detector:
    """The built-in one, a folder made by `earwitness train`, a published checkpoint, or a hub id.

    It also listens for the taught `sounds`, if a model of them is given.
    """
    if name == "built-in":
        detector: Detector = BuiltInDetector(threads=threads)
    elif Path(name, DESCRIPTION_FILE).is_file():
        detector = BuiltInDetector(Path(name), threads)
    elif found := locate_tagger(name):
        detector = FusedDetector(OnnxTagger(*found, threads), BuiltInDetector(threads=threads))
    else:
        with _papers(f"the detector {name}") as papers:
            detector = papers.load_detector(name, threads)
    if not sounds:
        return detector
    from earwitness.teaching.detector import with_taught

    return with_taught(detector, sounds)


def load_captioner(name: str | None = None) -> Captioner:
    """The default, "rules", "neural", "temporal", a folder made by `earwitness train`, or a hub id."""
    if not name or name == "rules":  # no learned one is clearly better in benchmarks/temporal_captioner.py
        return RuleNarrator()
    if name == "neural":
        return narrator.Narrator(WEIGHTS / narrator.FILE_NAME, name)
    if name == "temporal":
        return temporal.OnnxCaptioner()
    if Path(name, temporal.DECODER_FILE).is_file():
        return temporal.OnnxCaptioner(Path(name), name)
    if (stored := Path(name, narrator.FILE_NAME)).is_file():
        return narrator.Narrator(stored, name)
    with _papers(f"the captioner {name}") as papers:
        return papers.load_captioner(name)


def load_hierarchy(name: str | Path = "built-in") -> Hierarchy:
    """`name` is built-in, none, or a folder made by `earwitness train`."""
    if name == "none":
        return Hierarchy()
    given = WEIGHTS if name == "built-in" else Path(name)
    path = given if given.is_file() else given / model.FILE_NAME
    if path.is_file():
        stored = model.read_model(path)
        digest = hashlib.sha256(path.read_bytes()).hexdigest()[:8]
        return Recogniser(stored, f"{stored.taxonomy.name or path.resolve().parent.name}-{digest}")
    if not (given / "model.json").is_file():
        raise EarwitnessError(f"{name}: a hierarchy is built-in, none, or a folder made by earwitness train")
    with _papers(f"the model in {given}") as papers:
        return papers.load_hierarchy(given)


@contextmanager
def _papers(purpose: str) -> Iterator[ModuleType]:
    with needs_extra("train", purpose):
        from earwitness.papers import runtime

        yield runtime
