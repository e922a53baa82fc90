"""Walking folders: which files are recordings, and what their outputs are called."""

import mimetypes
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from earwitness.errors import EarwitnessError
from earwitness.formats import FORMATS, PAGE_SOUND_ENDING
from earwitness.io.names import MEDIA_ENDINGS
from earwitness.store.store import LEDGER_NAME, Store

if TYPE_CHECKING:
    from earwitness.audio.decode import Joined, Source

OUTPUT_ENDINGS = tuple(ending.lower() for ending in FORMATS.values())


@dataclass(frozen=True)
class Job:
    """`name` is where its outputs go in the output folder, less their endings.

    An `optional` file was found in a folder under an unknown ending: it is no fault if it is not audio.
    With --join, `source` is the first of the `joined` files, and `later_parts` are the others' own jobs.
    """

    source: Path
    name: Path
    size: int = 0
    optional: bool = False
    joined: "Joined | None" = field(default=None, hash=False)
    later_parts: tuple["Job", ...] = field(default=(), hash=False)  # Hashing thousands would be slow.

    @property
    def is_skipped(self) -> bool:
        """Whether it is an optional file that turns out not to be audio."""
        return self.optional and not is_audio(self.source)

    @property
    def files(self) -> list[Path]:
        return [self.source, *(part.source for part in self.later_parts)]


def is_timeline(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def find_jobs(paths: Sequence[Path], failures: list[str]) -> list[Job]:
    """The files named, and the recordings under the folders named. `failures` gets what cannot be listed."""
    found: dict[Path, Job] = {}
    for path in paths:
        jobs = _jobs_in(path, failures) if os.path.isdir(path) else [_job(path, Path(path.name))]  # noqa: PTH112
        for job in jobs:
            found.setdefault(Path(os.path.abspath(job.source)), job)  # noqa: PTH100 (keeps links' names)
    if len({job.name for job in found.values()}) < len(found):  # monday/a.wav and tuesday/a.wav
        names = distinct_names(list(found))
        return [replace(job, name=name) for job, name in zip(found.values(), names, strict=True)]
    return list(found.values())


def distinct_names(paths: Sequence[PurePath]) -> list[Path]:
    """Absolute paths from the folder that they share. On several drives, each begins with its drive."""
    parts = [(*re.findall(r"[^\\/:?]+", path.anchor), *path.parts[1:]) for path in paths]
    shared = len(os.path.commonprefix([each[:-1] for each in parts]))  # noqa: RUF071 (of tuples)
    return [Path(*each[shared:]) for each in parts]


def walk(top: Path, failures: list[str], entered: set[str] | None = None) -> Iterator[tuple[str, set[str]]]:
    """Each folder that is not hidden, with the names of its files. Links are followed, but only once."""

    def refused(error: OSError) -> None:
        failures.append(f"{error.filename}: cannot read: {error.strerror}")

    entered = set() if entered is None else entered
    for parent, folders, files in os.walk(top, onerror=refused, followlinks=True):
        is_new = (real := os.path.realpath(parent)) not in entered
        folders[:] = sorted(name for name in folders if is_new and not name.startswith("."))
        if is_new:
            entered.add(real)
            yield parent, set(files)


def files_under(folder: Path, failures: list[str] | None = None) -> list[Path]:
    """Every visible file, in order."""
    found = walk(folder, [] if failures is None else failures)
    return sorted(path for parent, names in found for path in visible(parent, names))


def visible(folder: str, names: Iterable[str]) -> list[Path]:
    """Leaves out hidden files, pipes and devices. A broken link stays, to be reported."""
    paths = (Path(folder, name) for name in names if not name.startswith("."))
    return [path for path in paths if os.path.isfile(path) or not os.path.exists(path)]  # noqa: PTH110, PTH113


def is_media(path: str | Path) -> bool:
    """Judged by its ending. The MP3 that a long report plays is not a recording."""
    name = str(path).lower()
    return name.endswith(MEDIA_ENDINGS) and not name.endswith(PAGE_SOUND_ENDING)


def may_be_media(path: str | Path) -> bool:
    """Whether its ending is an unknown one, so that only opening the file can tell."""
    if str(path).lower().endswith((*OUTPUT_ENDINGS, *MEDIA_ENDINGS)):
        return False
    kind = mimetypes.types_map.get(Path(path).suffix.lower(), "")
    return not kind.startswith(("text/", "image/", "application/zip", "application/x-tar"))


def is_audio(path: Path) -> bool:
    from earwitness.audio.decode import load

    try:
        return len(load(path, end=0.1)) > 0
    except EarwitnessError:
        return False


def name_and_length(source: "Source") -> tuple[str, float | None]:
    from earwitness.audio.decode import Recording

    with Recording(source) as recording:
        return recording.name, recording.expected_seconds


def _jobs_in(folder: Path, failures: list[str]) -> list[Job]:
    files = files_under(folder, failures)
    inner = [each for each in {path.parent for path in files} - {folder} if (each / LEDGER_NAME).exists()]
    with Store(is_cache=True) as store:  # what `find --cut` wrote into a subfolder would be counted twice
        cuts = {each / name for each in inner for name, _ in store.rows("files", each) if is_media(name)}
    files = [path for path in files if path not in cuts]
    # A folder with no recordings may hold the timelines of an earlier run, to be exported again.
    chosen = list(filter(is_media, files)) or [p for p in files if is_timeline(p) and is_media(p.stem)]
    jobs = [_job(path, path.relative_to(folder)) for path in chosen]
    jobs += [_job(path, path.relative_to(folder), optional=True) for path in files if may_be_media(path)]
    if not jobs:
        failures.append(f"{folder}: no recordings in this folder")
    return sorted(jobs, key=lambda job: job.name)


def _job(source: Path, name: Path, optional: bool = False) -> Job:
    # If the file is missing, reading it will name the cause.
    return Job(source, name, source.stat().st_size if os.path.exists(source) else 0, optional)  # noqa: PTH110
