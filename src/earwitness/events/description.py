"""detector.json: a trained detector's classes, with their calibration, thresholds and quality."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from earwitness.errors import EarwitnessError
from earwitness.events.classes import SoundClass

FORMAT_VERSION = 1
DESCRIPTION_FILE = "detector.json"
NETWORK_FILE = "detector.onnx"
PICTURE_FILE = "picture.onnx"


class Entry(BaseModel):
    """A `SoundClass`, whose score is sigmoid(slope x logit + offset).

    `precision` and `recall` are out of fold, at the `high` threshold; None where nothing was held out.
    """

    label: str
    audioset_id: str | None
    parent: str | None
    gap_seconds: float
    low: float
    high: float
    told: bool
    slope: float = 1.0
    offset: float = 0.0
    precision: float | None = None
    recall: float | None = None


class Description(BaseModel):
    """`picture_share` is the picture network's share of each logit; the heads have the rest."""

    format_version: int = FORMAT_VERSION
    name: str
    encoder: str
    picture_share: float = 0.0
    classes: list[Entry]

    def sound_classes(self) -> list[SoundClass]:
        return [
            SoundClass(e.label, e.audioset_id, e.parent, e.gap_seconds, e.low, e.high, e.told)
            for e in self.classes
        ]


class _Version(BaseModel):
    format_version: int


def read_description(folder: Path) -> Description:
    path = folder / DESCRIPTION_FILE
    try:
        content = path.read_bytes()
        if (version := _Version.model_validate_json(content).format_version) > FORMAT_VERSION:
            raise EarwitnessError(f"{path}: format version {version} needs a newer earwitness")
        return Description.model_validate_json(content)
    except OSError as error:
        raise EarwitnessError(f"{path}: {error.strerror}") from error
    except ValidationError as error:
        raise EarwitnessError(f"{path}: not the description of a detector") from error
