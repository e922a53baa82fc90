"""The files and folders that users hand to `annotate`, as sheets."""

from collections.abc import Sequence
from pathlib import Path

from earwitness.activities.taxonomy import FILE_NAME, Taxonomy
from earwitness.annotation import editors, nesting
from earwitness.annotation.sheet import Sheet
from earwitness.datasets.multiact import CAPTION_FILE, HIERARCHY_FILE, SPLITS
from earwitness.errors import EarwitnessError


def find_files(paths: Sequence[Path]) -> list[Path]:
    """Each file once. A folder gives all its ELAN and Praat files and each hierarchical.json."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path.with_name(HIERARCHY_FILE) if path.name == CAPTION_FILE else path)
        elif inside := [file for file in sorted(path.rglob("*")) if _is_annotation(file.relative_to(path))]:
            files += inside
        else:
            raise EarwitnessError(f"{path}: holds no .eaf, .TextGrid or {HIERARCHY_FILE} file")
    return list({file.resolve(): file for file in files}.values())


def _is_annotation(file: Path) -> bool:
    hidden = any(part.startswith(".") for part in file.parts)
    return not hidden and (file.suffix.lower() in editors.ENDINGS or file.name == HIERARCHY_FILE)


def taxonomy_beside(file: Path) -> Path | None:
    """The taxonomy.toml in the file's folder or, as in a data set, in the one above."""
    return next((f / FILE_NAME for f in file.absolute().parents[:2] if (f / FILE_NAME).is_file()), None)


def read_sheets(file: Path, taxonomy: Taxonomy) -> list[Sheet]:
    """A file in a folder named for a split belongs to that split."""
    if file.suffix.lower() == ".json":
        sheets = nesting.read_sheets(file, taxonomy)
    elif file.suffix.lower() in editors.ENDINGS:
        sheets = [editors.read_sheet(file)]
    else:
        raise EarwitnessError(f"{file}: not an .eaf, .TextGrid or .json file, nor a folder")
    if (folder := file.absolute().parent.name.lower()) in SPLITS:
        for sheet in sheets:
            sheet.split = folder
    return sheets
