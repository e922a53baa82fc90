"""The file that `teach` writes: a zip of model.json and the examples as WAV.

What was learnt is only valid for the weights that it was learnt with. The examples are kept so that any
later version can learn it again.
"""

import io
import wave
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path
from pydantic import BaseModel, TypeAdapter

from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.audio.wav import mono_wav
from earwitness.detection.encoder import Encoder
from earwitness.errors import EarwitnessError
from earwitness.io.documents import parse_stored
from earwitness.io.machine import WEIGHTS
from earwitness.io.writes import locked, write_text
from earwitness.store.guard import Guard
from earwitness.teaching.examples import PCM_SCALE, Examples, Take, pcm
from earwitness.teaching.learning import Learner
from earwitness.teaching.matching import PROJECTION_FILE, Template, built_in_projection
from earwitness.teaching.reviews import Review, Verdict
from earwitness.version import __version__

FORMAT_VERSION = 2
HEADER = "model.json"
_WHAT = "a file made by `earwitness teach`"
_TEMPLATES = TypeAdapter(list[Template])


class _Header(BaseModel):
    """`sounds` and `background` map the examples' own names to members of the zip.

    `reviews`, new in version 2, pair a member with the verdict on it.
    """

    format_version: int
    encoder: str
    weights: str
    sounds: dict[str, dict[str, str]]
    background: dict[str, str]
    reviews: list[tuple[str, Verdict]] = []
    templates: list[Template]


def write_model(path: Path, examples: Examples, templates: list[Template], guard: Guard) -> None:
    with guard.replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        members: dict[bytes, str] = {}

        def add(samples: np.ndarray) -> str:
            # Scaled so that the WAV writer stores exactly the integers of `pcm`.
            content = mono_wav(np.frombuffer(pcm(samples), "<i2") / 2**15, SAMPLE_RATE)
            if content not in members:
                members[content] = f"{len(members) + 1}.wav"
                archive.writestr(zipfile.ZipInfo(members[content]), content, zipfile.ZIP_DEFLATED)
            return members[content]

        def stored(takes: list[Take]) -> dict[str, str]:
            return {take.name: add(take.samples) for take in takes}

        header = _Header(
            format_version=FORMAT_VERSION,
            encoder=Encoder.name,
            weights=_weights_checksum(),
            sounds={label: stored(takes) for label, takes in examples.sounds.items()},
            background=stored(examples.background),
            reviews=[(add(review.samples), review.verdict) for review in examples.reviews],
            templates=templates,
        )
        archive.writestr(zipfile.ZipInfo(HEADER), header.model_dump_json(), zipfile.ZIP_DEFLATED)


def is_model(path: Path) -> bool:
    with suppress(EarwitnessError), _opened(path) as archive:
        return HEADER in archive.namelist()
    return False


def is_as_written(path: Path) -> bool:
    """Whether a model is unedited, for one that no ledger lists. A zip program would leave dates in it."""
    again = io.BytesIO()
    with suppress(EarwitnessError), _opened(path) as archive:
        _Header.model_validate_json(archive.read(HEADER))
        with zipfile.ZipFile(again, "w") as copy:
            for member in archive.namelist():
                copy.writestr(zipfile.ZipInfo(member), archive.read(member), zipfile.ZIP_DEFLATED)
        return again.getvalue() == path.read_bytes()
    return False


def stored_examples(path: Path) -> Examples:
    with _opened(path) as archive:
        header = _header(path, archive)

        def samples(member: str) -> np.ndarray:
            with wave.open(io.BytesIO(archive.read(member))) as sound:
                return np.frombuffer(sound.readframes(sound.getnframes()), "<i2") / np.float32(PCM_SCALE)

        def takes(members: dict[str, str]) -> list[Take]:
            return [Take(name, samples(member)) for name, member in members.items()]

        sounds = {label: takes(members) for label, members in header.sounds.items()}
        reviews = [Review(verdict, samples(member)) for member, verdict in header.reviews]
        return Examples(sounds, takes(header.background), reviews)


def read_model(path: Path) -> list[Template]:
    """The templates. If they were learnt with other weights, they are learnt again, once, and cached."""
    with _opened(path) as archive:
        header = _header(path, archive)
        contents = zlib.crc32(repr([(each.filename, each.CRC) for each in archive.infolist()]).encode())
    if _fit(header.templates) and (header.encoder, header.weights) == (Encoder.name, _weights_checksum()):
        return header.templates
    name = Path(f"{contents:08x}-{Encoder.name}-{_weights_checksum()}-{__version__}.json")
    with ExitStack() as stack:
        cached = None
        with suppress(OSError, RuntimeError, ValueError):  # no home, a read-only one, or nothing cached
            cache = user_cache_path("earwitness", appauthor=False) / "taught"
            cache.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(cache, [name]))  # other workers wait for the one that learns
            if _fit(templates := _TEMPLATES.validate_json((cached := cache / name).read_bytes())):
                return templates
        templates = Learner(stored_examples(path)).templates()
        with suppress(EarwitnessError):
            if cached:
                write_text(cached, _TEMPLATES.dump_json(templates).decode())
        return templates


def _fit(templates: list[Template]) -> bool:
    return {len(template.direction) for template in templates} <= {len(built_in_projection().centre)}


def _header(path: Path, archive: zipfile.ZipFile) -> _Header:
    return parse_stored(path, archive.read(HEADER), _Header, FORMAT_VERSION, _WHAT)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except OSError as error:
        raise EarwitnessError(f"{path}: cannot read the taught sounds: {error.strerror or error}") from error
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, wave.Error, EOFError) as error:
        raise EarwitnessError(f"{path}: damaged, or not {_WHAT}") from error


def _weights_checksum() -> str:
    """detector.json stands for the detector's head: its calibration changes whenever the head does."""
    return f"{zlib.crc32(PROJECTION_FILE.read_bytes() + (WEIGHTS / 'detector.json').read_bytes()):08x}"
