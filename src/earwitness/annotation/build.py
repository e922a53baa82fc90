"""From checked annotations to a data set in MultiAct's format, and back to files for an editor."""

import csv
import filecmp
import io
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from earwitness.annotation import sources
from earwitness.annotation.dataset import nest
from earwitness.annotation.rules import find_faults
from earwitness.annotation.sheet import Sheet, Span
from earwitness.errors import EarwitnessError
from earwitness.formats.multiact import HIERARCHY_FILE, SPLITS, AnnotatedActivity, render_split
from earwitness.io.tables import label_key, read_text
from earwitness.io.text import counted
from earwitness.io.writes import locked
from earwitness.ontology.taxonomy import BUILT_IN, FILE_NAME, LEVELS, Taxonomy, read_taxonomy
from earwitness.store.guard import Guard, KeptError

Splits = dict[str, list[AnnotatedActivity]]
Note = Callable[[str], object]


def build(
    paths: Sequence[Path],
    output: Path,
    taxonomy_file: Path | None,
    *,
    held_out: float,
    seed: int,
    force: bool,
    note: Note,
) -> Splits:
    """Add the annotations in `paths` to the data set `output`, and return all of its activities."""
    split_files = [output / split / HIERARCHY_FILE for split in SPLITS]
    files = sources.find_files(paths, split_files)
    taxonomy_file = _choose_taxonomy(taxonomy_file, files, output / FILE_NAME, force, note)
    taxonomy = read_taxonomy(taxonomy_file)
    sheets, errors = sources.read_files(files, taxonomy)
    _check(sheets, taxonomy, errors, output, note)
    sheets = [sheet for sheet in sheets if sheet.tiers["activities"]]
    if not sheets:
        raise EarwitnessError(f"{output}: not written, because no file has an activity")
    with ExitStack() as stack:
        try:
            output.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(output))
        except OSError as error:
            raise EarwitnessError(f"{output}: cannot write: {error.strerror}") from error
        # An event that we stored with only an id is one of the built-in taxonomy's.
        earlier = [
            s for file in split_files if file.exists() for s in sources.read_file(file, read_taxonomy())
        ]
        sheets, kept = _merge(sheets, earlier, output, force)
        _check(kept, taxonomy, [], output, note, warn=False)
        sheets = sorted([*sheets, *kept], key=lambda sheet: sheet.recording)
        for sheet, split in zip(sheets, assign_splits(sheets, held_out, seed), strict=True):
            sheet.split = split
        splits = _nest_all(sheets, taxonomy)
        guard = Guard([*files, taxonomy_file], force, output)
        _write_all(_dataset_texts(splits, sheets, taxonomy_file, output), guard)
        for split, file in zip(SPLITS, split_files, strict=True):
            sources.write_links(file, [sheet for sheet in sheets if sheet.split == split])
    if kept:
        note(f"{output}: still holds {counted(len(kept), 'earlier recording')}")
    if held_out and not splits["evaluation"]:
        note("no recording is held out for evaluation: each is needed for training, or names its own split")
    return splits


def convert(
    paths: Sequence[Path], output: Path, taxonomy_file: Path | None, ending: str, force: bool
) -> Iterator[Path | str]:
    """Write one file a recording, and their taxonomy. Yields each path written, or a failure's message."""
    files = sources.find_files(paths)
    taxonomy_file = sources.find_taxonomy(taxonomy_file, files)
    sheets, errors = sources.read_files(files, read_taxonomy(taxonomy_file))
    yield from errors
    guard = Guard(filter(None, [*files, taxonomy_file]), force, output)
    written: set[str] = set()
    for sheet in sources.with_distinct_names(sheets):
        name = re.sub(r'^\.|[/\\:*?"<>|\0]', "_", sheet.recording)
        while name.casefold() in written:
            name += "_"
        written.add(name.casefold())
        try:
            sources.write_sheet(
                sheet, path := output / (sheet.split or "") / (name + ending), guard, sheet.path
            )
            yield path
        except KeptError as error:
            yield str(error)
    if sheets and taxonomy_file:
        _write_all({output / FILE_NAME: read_text(taxonomy_file)}, guard)


def _choose_taxonomy(given: Path | None, files: Sequence[Path], own: Path, force: bool, note: Note) -> Path:
    """`own` is the data set's. Once edited, it wins over one that was only found beside the files."""
    found = sources.find_taxonomy(given, files)
    if given or not own.is_file():
        return found or BUILT_IN
    if found and read_text(found) != read_text(own):
        try:
            Guard(force=force).check(own)
        except KeptError as error:
            note(f"{error}. It is used in place of {found}")
            return own
    return found or own


def _check(
    sheets: Sequence[Sheet],
    taxonomy: Taxonomy,
    errors: list[str],
    output: Path,
    note: Note,
    warn: bool = True,
) -> None:
    _renumber(sheets, taxonomy)
    for sheet in sheets:
        for fault in find_faults(sheet, taxonomy):
            if fault.fatal:
                errors.append(f"error: {fault.line(sheet)}")
            elif warn:
                note(f"warning: {fault.line(sheet)}")
    for error in errors:
        note(error)
    if errors:
        raise EarwitnessError(f"{output}: not written, because of the {counted(len(errors), 'error')} above")


def _renumber(sheets: Sequence[Sheet], taxonomy: Taxonomy) -> None:
    """Carry stored class ids over to a taxonomy whose order may have changed.

    As in training, an id stands for the label that it has most often in its data set.
    """
    for level in ("activities", "subactivities"):
        groups: dict[tuple[Path, int], list[Span]] = defaultdict(list)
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


def _merge(
    sheets: Sequence[Sheet], earlier: Sequence[Sheet], output: Path, force: bool
) -> tuple[list[Sheet], list[Sheet]]:
    """The new sheets, each under its final name, and the earlier ones that none of them replaces."""
    by_name = {old.recording: old for old in earlier}
    by_origin = {old.origin: old for old in earlier}
    replacing: dict[str, Sheet] = {}
    added, namesakes = [], []
    for sheet in sheets:
        if sheet.origin not in by_origin:
            namesakes.append(sheet)
        elif (other := replacing.setdefault(by_origin[sheet.origin].recording, sheet)) is not sheet:
            raise EarwitnessError(
                f"{sheet.path}: annotates the same recording as {other.path}: keep one of them"
            )
    for sheet in namesakes:
        old = by_name.get(sheet.recording)
        same = _is_same_recording(sheet, old) if old else False
        if same is False:
            added.append(sheet)
        elif sheet.recording in replacing:
            other = replacing[sheet.recording]
            raise EarwitnessError(
                f"{sheet.path}: may annotate the same recording as {other.path}: keep one of them"
            )
        elif same or force:
            replacing[sheet.recording] = sheet
        else:
            raise KeptError(
                f"{output}: kept, as its {sheet.recording!r} may be another recording than that of"
                f" {sheet.path}; --force replaces it"
            )
    kept = [old for old in earlier if old.recording not in replacing]
    # When every recording is built anew, so are the splits.
    replacements = [
        replace(sheet, recording=name, split=sheet.split or (by_name[name].split if kept else None))
        for name, sheet in replacing.items()
    ]
    return replacements + sources.with_distinct_names(added, by_name), kept


def _is_same_recording(new: Sheet, old: Sheet) -> bool | None:
    """For two sheets of one name and different origins. None where the files cannot tell."""
    if new.audio and old.audio and new.audio.is_file() == old.audio.is_file():
        return new.audio.is_file() and filecmp.cmp(new.audio, old.audio, shallow=False)
    spans = [
        sorted((level, s.start, s.end, label_key(s.label)) for level in LEVELS for s in sheet.tiers[level])
        for sheet in (new, old)
    ]
    return spans[0] == spans[1] or None


def _nest_all(sheets: Sequence[Sheet], taxonomy: Taxonomy) -> Splits:
    event_names = taxonomy.names("events") or _spell_events_alike(sheets)
    event_ids = {name: index for index, name in enumerate(event_names)}
    splits: Splits = {split: [] for split in SPLITS}
    for sheet in sheets:
        splits[str(sheet.split)] += nest(sheet, taxonomy, event_ids)
    everything = [activity for activities in splits.values() for activity in activities]
    uses = Counter(activity.id for activity in everything)
    for activity in everything:
        if uses[activity.id] > 1:  # Ids must be unique, and separate files may use the same ones.
            activity.id = f"{activity.recording}_{activity.id}"
    return splits


def _dataset_texts(
    splits: Splits, sheets: Sequence[Sheet], taxonomy_file: Path, output: Path
) -> dict[Path, str]:
    texts = {output / FILE_NAME: read_text(taxonomy_file)}
    for split, activities in splits.items():
        texts |= {output / split / name: text for name, text in render_split(activities).items()}
    linked = [(sheet.recording, sheet.audio) for sheet in sheets if sheet.audio]
    if linked or (output / sources.AUDIO_TABLE).exists():
        csv.writer(table := io.StringIO()).writerows([("recording", "path"), *linked])
        texts[output / sources.AUDIO_TABLE] = table.getvalue()
    return texts


def _write_all(texts: dict[Path, str], guard: Guard) -> None:
    """Write the files that would change, or none if the guard keeps one of them."""
    changed = {path: text for path, text in texts.items() if not path.is_file() or read_text(path) != text}
    for path in changed:
        guard.check(path)
    for path, text in changed.items():
        guard.write_text(path, text)


def _spell_events_alike(sheets: Sequence[Sheet]) -> list[str]:
    """With no list of events to go by, give each label its commonest spelling; return the labels."""
    events = [event for sheet in sheets for event in sheet.tiers["events"]]
    spellings = {
        label_key(label): label for label, _ in reversed(Counter(e.label for e in events).most_common())
    }
    for event in events:
        event.label = spellings[label_key(event.label)]
    return sorted(spellings.values())


def assign_splits(sheets: Sequence[Sheet], held_out: float, seed: int) -> list[str]:
    """Each sheet's split. Evaluation and validation each take the share `held_out` of the recordings.

    A recording that names its split stays there. One that training needs for a label is not held out.
    """
    chosen = {sheet.recording: sheet.split if sheet.split in SPLITS else "train" for sheet in sheets}
    free = [sheet for sheet in sheets if sheet.split not in SPLITS]
    random.Random(seed).shuffle(free)
    holders = Counter(
        label for sheet in sheets if chosen[sheet.recording] == "train" for label in _labels(sheet)
    )
    wanted = max(round(held_out * len(sheets)), held_out > 0)
    for split in ("evaluation", "validation"):
        lacking = wanted - list(chosen.values()).count(split)
        for sheet in free:
            labels = _labels(sheet)
            if lacking > 0 and chosen[sheet.recording] == "train" and all(holders[one] > 1 for one in labels):
                chosen[sheet.recording], lacking = split, lacking - 1
                holders.subtract(labels)
    return [str(chosen[sheet.recording]) for sheet in sheets]


def _labels(sheet: Sheet) -> set[tuple[str, str]]:
    return {
        (level, label_key(span.label))
        for level in ("activities", "subactivities")
        for span in sheet.tiers[level]
    }


def statistics(splits: Splits) -> str:
    """Counts by split and level, then each level's summed and mean duration."""
    rows: list[tuple[str, ...]] = [("", "recordings", "activities", "sub-activities", "events")]
    everything = [activity for activities in splits.values() for activity in activities]
    for name, activities in (splits | {"all": everything}).items():
        subactivities = [subactivity for activity in activities for subactivity in activity.subactivities]
        events = [event for activity in activities for event in activity.events()]
        seconds = [
            [s.end - s.start for s in activities],
            [s.end - s.start for s in subactivities],
            [s.end - s.start for s in events],
        ]
        rows.append(
            (name, str(len({a.recording for a in activities})), *(str(len(level)) for level in seconds))
        )
    rows.append(("minutes", "", *(f"{sum(level) / 60:.1f}" for level in seconds)))
    rows.append(("mean seconds", "", *(f"{sum(level) / max(1, len(level)):.1f}" for level in seconds)))
    return "\n".join(f"{row[0]:13}" + "".join(f"{cell:>16}" for cell in row[1:]) for row in rows)
