"""What this machine has: the shipped weights, the research data, and cores."""

import os
from pathlib import Path

from earwitness.errors import EarwitnessError, UsageError

WEIGHTS = Path(__file__).parents[1] / "weights"


def data_folder(given: Path | None = None) -> Path:
    """The folder that holds clips/, wild/, audiocaps/ and the rest: `given`, or EARWITNESS_DATA."""
    name = given or os.environ.get("EARWITNESS_DATA")
    if not name:
        raise UsageError("name the data folder with --data or EARWITNESS_DATA")
    folder = Path(name)
    if not folder.is_dir():
        raise EarwitnessError(f"{folder}: no such folder")
    return folder / "data" if (folder / "data").is_dir() else folder


def usable_cores() -> int:
    """The cores that this process may use, within its affinity and any container's limit."""
    from loky import cpu_count

    return cpu_count()
