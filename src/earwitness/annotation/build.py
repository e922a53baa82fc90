"""From checked annotations to a data set in MultiAct's format, and back to files for an editor."""

import filecmp
import os
import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from earwitness.annotation import sources
from earwitness.annotation.rules import find_faults
from earwitness.annotation.sheet import Annotation, Sheet, nest
from earwitness.annotation.sources import Options
from earwitness.errors import EarwitnessError, noting_failure
from earwitness.formats.multiact import HIERARCHY_FILE, SPLITS, AnnotatedActivity, render_split
from earwitness.io.reading import read_text
from earwitness.io.tables import commonest_spellings, label_key
from earwitness.io.text import counted, csv_text
from earwitness.io.writes import locked, make_folder
from earwitness.ontology.taxonomy import BUILT_IN, FILE_NAME, LEVELS, Taxonomy, read_taxonomy
from earwitness.store.guard import Guard, KeptError

Splits = dict[str, list[AnnotatedActivity]]


def build(paths: Sequence[Path], options: Options, held_out: float, seed: int) -> Splits:
    """Add the annotations in `paths` to the data set in the output folder, and return all its activities."""
    output, note = options.output, options.note
    split_files = [output / split / HIERARCHY_FILE for split in SPLITS]
    files = sources.find_files(paths, split_files)
    taxonomy = read_taxonomy(taxonomy_file := _choose_taxonomy(files, options))
    sheets, errors = sources.read_files(files, taxonomy)
    _check(sheets, taxonomy, errors, options)
    if not (sheets := [sheet for sheet in sheets if sheet.tiers["activities"]]):
        raise EarwitnessError(f"{output}: not written, because no file has an activity")
    make_folder(output)
    with locked(output):
        # An event that we stored with only an id is one of the built-in taxonomy's.
        earlier = [s for f in split_files if f.exists() for s in sources.read_file(f, read_taxonomy())]
        sheets, kept = _merge(sheets, earlier, options)
        _check(kept, taxonomy, [], options, warns=False)
        sheets = sorted([*sheets, *kept], key=lambda sheet: sheet.recording)
        _assign_splits(sheets, held_out, seed)
        splits = _nest_all(sheets, taxonomy)
        guard = Guard([*files, taxonomy_file], options.force, output)
        _write_all(_files(splits, sheets, taxonomy_file, output), guard)
        for split, file in zip(SPLITS, split_files, strict=True):
            sources.write_links(file, [sheet for sheet in sheets if sheet.split == split])
    if kept:
        note(f"{output}: still holds {counted(len(kept), 'earlier recording')}")
    if held_out and not splits["evaluation"]:
        note("no recording is held out for evaluation: each is needed for training, or names its own split")
    return splits


def convert(paths: Sequence[Path], options: Options, ending: str) -> list[str]:
    """Write one file for each recording, and their taxonomy. Notes each path, and returns the failures."""
    files, output = sources.find_files(paths), options.output
    taxonomy_file = sources.find_taxonomy(options.taxonomy_file, files)
    sheets, errors = sources.read_files(files, read_taxonomy(taxonomy_file))
    guard = Guard(filter(None, [*files, taxonomy_file]), options.force, output)
    written: set[str] = set()
    for sheet in sources.with_distinct_names(sheets):
        name = re.sub(r'^\.|[/\\:*?"<>|\0]', "_", sheet.recording)
        while name.casefold() in written:
            name += "_"
        written.add(name.casefold())
        path = output / (sheet.split or "") / (name + ending)
        with noting_failure(errors):
            sources.write_sheet(sheet, path, guard, sheet.path)
            options.note(str(path))
    if sheets and taxonomy_file:
        _write_all({output / FILE_NAME: read_text(taxonomy_file)}, guard)
    return errors


def _choose_taxonomy(files: Sequence[Path], options: Options) -> Path:
    """The data set's own taxonomy, once edited, is preferred to one that merely lies beside the files."""
    found, own = sources.find_taxonomy(options.taxonomy_file, files), options.output / FILE_NAME
    if options.taxonomy_file or not own.is_file():
        return found or BUILT_IN
    if found and read_text(found) != read_text(own):
        try:
            Guard(force=options.force).check(own)
        except KeptError as error:
            options.note(f"{error}. It is used in place of {found}")
            return own
    return found or own


def _check(
    sheets: list[Sheet], taxonomy: Taxonomy, errors: list[str], options: Options, warns: bool = True
) -> None:
    """Report the sheets' faults and the `errors` of reading them. Any fatal one stops the build."""
    _renumber(sheets, taxonomy)
    faults = [(fault.fatal, fault.line(sheet)) for sheet in sheets for fault in find_faults(sheet, taxonomy)]
    warnings = [f"warning: {line}" for is_fatal, line in faults if warns and not is_fatal]
    errors += [f"error: {line}" for is_fatal, line in faults if is_fatal]
    for line in warnings + errors:
        options.note(line)
    if errors:
        count = counted(len(errors), "error")
        raise EarwitnessError(f"{options.output}: not written, because of the {count} above")


def _renumber(sheets: Sequence[Sheet], taxonomy: Taxonomy) -> None:
    """Carry stored class ids over to a taxonomy whose order may have changed.

    As in training, an id stands for the label that it has most often in its data set.
    """
    for level in ("activities", "subactivities"):
        groups: dict[tuple[Path, int], list[Annotation]] = defaultdict(list)
        for sheet in sheets:
            dataset = sheet.path.parent.parent if sheet.split else sheet.path
            for span in sheet.tiers[level]:
                if span.class_id is not None:
                    groups[dataset, span.class_id].append(span)
        for spans in groups.values():
            label = Counter(span.label for span in spans).most_common(1)[0][0]
            if (class_id := taxonomy.id_of(level, label)) is not None:
                for span in spans:
                    span.class_id = class_id


def _merge(sheets: list[Sheet], earlier: list[Sheet], options: Options) -> tuple[list[Sheet], list[Sheet]]:
    """The new sheets, each under its final name, and the earlier ones that none of them replaces."""
    by_name = {old.recording: old for old in earlier}
    by_origin = {old.origin: old for old in earlier}
    replacing: dict[str, Sheet] = {}
    added = []
    # Sheets with a known origin come first, so that a mere match of names cannot take their place.
    for sheet in sorted(sheets, key=lambda sheet: sheet.origin not in by_origin):
        old = by_origin.get(sheet.origin) or by_name.get(sheet.recording)
        same = sheet.origin in by_origin or (old is not None and _is_same_recording(sheet, old))
        if old is None or same is False:
            added.append(sheet)
        elif other := replacing.get(old.recording):
            raise sources.annotated_twice(sheet, other)
        elif same or options.force:
            replacing[old.recording] = sheet
        else:
            doubt = f"its {sheet.recording!r} may be another recording than that of {sheet.path}"
            raise KeptError(f"{options.output}: kept, as {doubt}; --force replaces it")
    kept = [old for old in earlier if old.recording not in replacing]
    # When every recording is built anew, so are the splits.
    replacements = [
        replace(sheet, recording=name, split=sheet.split or (by_name[name].split if kept else None))
        for name, sheet in replacing.items()
    ]
    return replacements + sources.with_distinct_names(added, by_name), kept


def _is_same_recording(new: Sheet, old: Sheet) -> bool | None:
    """Compare two sheets that have one name and different origins. Gives None if it cannot be known."""
    if new.audio and old.audio and new.audio.is_file() == old.audio.is_file():
        return new.audio.is_file() and filecmp.cmp(new.audio, old.audio, shallow=False)

    def spans(sheet: Sheet, level: str) -> list[tuple[float, float, str]]:
        return sorted((span.start, span.end, label_key(span.label)) for span in sheet.tiers[level])

    return all(spans(new, level) == spans(old, level) for level in LEVELS) or None


def _nest_all(sheets: Sequence[Sheet], taxonomy: Taxonomy) -> Splits:
    events = [event for sheet in sheets for event in sheet.tiers["events"]]
    # Where the taxonomy lists no events, each label gets its commonest spelling.
    spellings = commonest_spellings(event.label for event in events)
    for event in events:
        event.label = spellings[event.label]
    event_ids = {name: n for n, name in enumerate(taxonomy.names("events") or sorted({*spellings.values()}))}
    splits: Splits = {split: [] for split in SPLITS}
    for sheet in sheets:
        splits[str(sheet.split)] += nest(sheet, taxonomy, event_ids)
    uses = Counter(activity.id for activity in chain(*splits.values()))
    for activity in chain(*splits.values()):
        if uses[activity.id] > 1:  # Ids must be unique, and separate files may use the same ones.
            activity.id = f"{activity.recording}_{activity.id}"
    return splits


def _files(splits: Splits, sheets: Sequence[Sheet], taxonomy_file: Path, output: Path) -> dict[Path, str]:
    """The text of each of the data set's files."""
    texts = {output / FILE_NAME: read_text(taxonomy_file)}
    for split, activities in splits.items():
        texts |= {output / split / name: text for name, text in render_split(activities).items()}
    linked = [(sheet.recording, _path_from(output, sheet.audio)) for sheet in sheets if sheet.audio]
    if linked or (output / sources.AUDIO_TABLE).exists():
        texts[output / sources.AUDIO_TABLE] = csv_text([("recording", "path"), *linked])
    return texts


def _path_from(dataset: Path, audio: Path) -> str:
    """Relative if one folder holds both, so that it can be moved or handed on without naming its owner."""
    is_beside = audio.is_relative_to(dataset.resolve().parent)
    return Path(os.path.relpath(audio, dataset.resolve())).as_posix() if is_beside else str(audio)


def _write_all(texts: dict[Path, str], guard: Guard) -> None:
    """Write the files that would change, or none if the guard keeps one of them."""
    changed = {path: text for path, text in texts.items() if not path.is_file() or read_text(path) != text}
    for path in changed:
        guard.check(path)
    for path, text in changed.items():
        guard.write_text(path, text)


def _assign_splits(sheets: Sequence[Sheet], held_out: float, seed: int) -> None:
    """Give evaluation and validation each the share `held_out` of the recordings, and training the rest.

    A recording that names its split stays there. One that training needs for a label is not held out.
    """
    free = [sheet for sheet in sheets if sheet.split not in SPLITS]
    random.Random(seed).shuffle(free)
    for sheet in free:
        sheet.split = "train"
    holders = Counter(label for sheet in sheets if sheet.split == "train" for label in _labels(sheet))
    wanted = max(round(held_out * len(sheets)), held_out > 0)
    for split in ("evaluation", "validation"):
        lacking = wanted - sum(sheet.split == split for sheet in sheets)
        for sheet in free:
            if lacking > 0 and sheet.split == "train" and all(holders[one] > 1 for one in _labels(sheet)):
                sheet.split, lacking = split, lacking - 1
                holders.subtract(_labels(sheet))


def _labels(sheet: Sheet) -> set[tuple[str, str]]:
    return {(level, label_key(span.label)) for level in LEVELS[:2] for span in sheet.tiers[level]}


def statistics(splits: Splits) -> str:
    """Counts by split and level, then each level's summed and mean duration."""
    rows: list[tuple[object, ...]] = [("", "recordings", "activities", "sub-activities", "events")]
    for name, activities in (splits | {"all": [*chain(*splits.values())]}).items():
        inner = chain(*(a.subactivities for a in activities)), chain(*(a.events() for a in activities))
        seconds = [[span.end - span.start for span in level] for level in (activities, *inner)]
        rows.append((name, len({activity.recording for activity in activities}), *map(len, seconds)))
    rows.append(("minutes", "", *(f"{sum(level) / 60:.1f}" for level in seconds)))
    rows.append(("mean seconds", "", *(f"{sum(level) / max(1, len(level)):.1f}" for level in seconds)))
    return "\n".join(f"{row[0]:13}" + "".join(f"{cell:>16}" for cell in row[1:]) for row in rows)
