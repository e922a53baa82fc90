"""How an output file points at its recording."""

import os
from pathlib import Path
from urllib.parse import quote


def relative_url(audio: Path, output: Path | None) -> str:
    """From `output` to `audio`, so that the two can move together; absolute when there is no such way."""
    if output is None or output.resolve().anchor != audio.resolve().anchor:
        return audio.resolve().as_uri()
    path = Path(os.path.relpath(audio.resolve(), output.resolve().parent))
    return ("" if path.parts[0] == ".." else "./") + path_url(path)


def path_url(path: Path) -> str:
    return quote(os.fsencode(path.as_posix()))
