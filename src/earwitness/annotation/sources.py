"""The files and folders that users hand to `annotate`, and the recording that each one annotates."""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from os.path import isfile, normpath
from pathlib import Path

from more_itertools import map_reduce

from earwitness.annotation.sheet import Sheet, read_dataset_file, read_sheet, render_sheet
from earwitness.errors import EarwitnessError, noting_failure
from earwitness.formats.multiact import CAPTION_FILE, HIERARCHY_FILE, SPLITS
from earwitness.formats.read_tiers import ENDINGS
from earwitness.io.documents import read_json
from earwitness.io.tables import read_table
from earwitness.io.writes import hidden_beside, write_text
from earwitness.ontology.taxonomy import FILE_NAME, Taxonomy
from earwitness.store.guard import Guard
from earwitness.store.inputs import MEDIA_ENDINGS, files_under

AUDIO_TABLE = "audio.csv"


@dataclass(frozen=True)
class Options:
    """What each command that writes is given. `note` gets each line for the user."""

    output: Path
    taxonomy_file: Path | None
    force: bool
    note: Callable[[str], object]


@dataclass(frozen=True)
class _Link:
    """The recording that a file annotates. TextGrid and JSON cannot hold this, so it is saved beside them."""

    recording: str
    audio: str | None
    origin: str


def find_files(paths: Sequence[Path], outputs: Collection[Path] = ()) -> list[Path]:
    """Each file once. A folder gives its ELAN, Praat and hierarchical.json files, other than `outputs`."""
    files = []
    skipped = {output.resolve() for output in outputs}
    for path in paths:
        if not path.is_dir():
            files.append(path.with_name(HIERARCHY_FILE) if path.name == CAPTION_FILE else path)
        elif inside := list(filter(_is_annotation, files_under(path))):
            files += [file for file in inside if file.resolve() not in skipped] or inside
        else:
            raise EarwitnessError(f"{path}: holds no .eaf, .TextGrid or {HIERARCHY_FILE} file")
    return list({file.resolve(): file for file in files}.values())


def _is_annotation(file: Path) -> bool:
    return file.suffix.lower() in ENDINGS or file.name == HIERARCHY_FILE


def find_taxonomy(given: Path | None, files: Sequence[Path]) -> Path | None:
    """The file given, or else the first taxonomy.toml in the folder of one of `files` or the folder above."""
    if given:
        return given / FILE_NAME if given.is_dir() else given
    places = (folder / FILE_NAME for file in files for folder in file.absolute().parents[:2])
    return next((place for place in places if place.is_file()), None)


def read_files(files: Sequence[Path], taxonomy: Taxonomy) -> tuple[list[Sheet], list[str]]:
    """The sheets of the files that can be read, and a message for each that cannot."""
    sheets, errors = list[Sheet](), list[str]()
    for file in files:
        with noting_failure(errors):
            sheets += read_file(file, taxonomy)
    return sheets, errors


def read_file(file: Path, taxonomy: Taxonomy) -> list[Sheet]:
    """The sheets of one file. A file in a folder named for a split belongs to that split."""
    beside = hidden_beside(file, ".links")
    links = {link.recording: link for link in read_json(beside, list[_Link])} if beside.is_file() else {}
    folder = file.resolve().parent
    split = folder.name.lower() if folder.name.lower() in SPLITS else None
    if file.suffix.lower() == ".json":
        sheets = read_dataset_file(file, taxonomy)
        audio = {name: Path(link.audio) for name, link in links.items() if link.audio}
        if split and (table := folder.parent / AUDIO_TABLE).is_file():
            rows = (row for row in read_table(table, {"recording": (), "path": ()}) if row.get("path"))
            audio |= {row.get("recording"): Path(normpath(table.parent / row.get("path"))) for row in rows}
        for sheet in sheets:
            sheet.audio = audio.get(sheet.recording)
    elif file.suffix.lower() in ENDINGS:
        sheets = [sheet := read_sheet(file)]
        for link in links.values():
            linked = Path(link.audio) if link.audio else None
            if not sheet.audio or (linked and linked.name == sheet.audio.name):
                sheet.recording, sheet.audio = link.recording, sheet.audio or linked
        if not (sheet.audio and sheet.audio.is_file()):
            sheet.audio = _audio_named(folder / sheet.recording) or sheet.audio
    else:
        raise EarwitnessError(f"{file}: not an .eaf, .TextGrid or .json file, nor a folder")
    for sheet in sheets:
        known = links[sheet.recording].origin if sheet.recording in links else ""
        sheet.origin = str(sheet.audio or known or f"{file.resolve()}#{sheet.recording}")
        sheet.split = split or sheet.split
    return sheets


def _audio_named(stem: Path) -> Path | None:
    places = (Path(f"{stem}{case}") for ending in sorted(MEDIA_ENDINGS) for case in (ending, ending.upper()))
    return next(filter(isfile, places), None)


def write_sheet(sheet: Sheet, path: Path, guard: Guard, source: Path) -> None:
    """Write an ELAN or Praat file. `source` is the file that it was made from."""
    guard.write_text(path, render_sheet(sheet, path), source)
    write_links(path, [sheet])


def write_links(path: Path, sheets: Sequence[Sheet]) -> None:
    links = [vars(_Link(s.recording, str(s.audio) if s.audio else None, s.origin)) for s in sheets]
    write_text(hidden_beside(path, ".links"), json.dumps(links) + "\n")


def with_distinct_names(sheets: Sequence[Sheet], taken: Collection[str] = ()) -> list[Sheet]:
    """Recorders reuse names, so day1/ZOOM0001.WAV and day2/ZOOM0001.WAV become day1_ZOOM0001 and so on."""
    groups = map_reduce(sheets, lambda sheet: sheet.recording)
    used, named = {*taken, *groups}, []
    for name, group in groups.items():
        if len(group) == 1 and name not in taken:
            named += group
            continue
        if len({sheet.audio for sheet in group} - {None}) < len(group):
            raise annotated_twice(group[-1], group[0])
        for sheet in group:
            longer = name
            for folder in Path(sheet.audio or "").parents:
                longer = f"{folder.name}_{longer}" if longer in used else longer
            while longer in used:
                longer += "_"
            used.add(longer)
            named.append(replace(sheet, recording=longer))
    return named


def annotated_twice(sheet: Sheet, other: Sheet) -> EarwitnessError:
    advice = "keep one of them, or link each to its audio"
    return EarwitnessError(f"{sheet.path}: may annotate the same recording as {other.path}: {advice}")
