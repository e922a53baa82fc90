"""`teach`: from reviews, corrected tables and examples to a model, and how well it does on held-out ones."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from earwitness.audio.decode import load
from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.detection.frames import Frames
from earwitness.detection.segment import segment
from earwitness.errors import EarwitnessError
from earwitness.io.text import clock
from earwitness.io.writes import locked, make_folder
from earwitness.ontology.classes import SoundClass
from earwitness.store.catalogue import Entry
from earwitness.store.guard import Guard
from earwitness.teaching.corrections import Corrections
from earwitness.teaching.detector import TaughtDetector
from earwitness.teaching.examples import Examples, read_examples
from earwitness.teaching.learning import Learner, Shot, built_in_detector, needed_pieces, sounds_of
from earwitness.teaching.matching import Template, match
from earwitness.teaching.model_file import is_as_written, is_model, read_model, stored_examples, write_model
from earwitness.teaching.reviews import CONTEXT_SECONDS, MOST_CONFIRMED, Review, Verdict, current, is_kind_of
from earwitness.timeline import Event

_ONE_THREAD = threading.Lock()  # the lock on the model's file keeps only other processes out

MOST_CHECKED = 30
FOLDS = 5


@dataclass(frozen=True)
class Errors:
    missed: int = 0
    false: int = 0


@dataclass(frozen=True)
class Taught:
    """What the model at `path` now holds, and how well this material was learnt.

    `recognised` says for each example of each sound whether the others recognise it. `learnt` and `unlearnt`
    name each verdict, by whether the model now gets its own audio right. `before` and `after` are the errors
    on the `confirmed` and `rejected` events that are new to the model, and neither was taught the event that
    it is tested on. `forgotten` counts the verdicts that were taken back.
    """

    path: Path
    sounds: list[str]
    reviewed_events: int
    was_added_to: bool
    recognised: dict[str, list[bool]]
    confirmed: int
    rejected: int
    before: Errors
    after: Errors
    learnt: list[str]
    unlearnt: list[str]
    forgotten: int
    warnings: list[str]


def teach(
    paths: Sequence[Path],
    output: Path,
    audio: Sequence[Path] = (),
    fresh: bool = False,
    force: bool = False,
    encoding: str | None = None,
    is_usable: Callable[[Entry], bool] | None = None,
) -> Taught:
    """Given `is_usable`, folders give only the reviews that it accepts, and never examples."""
    if output.is_dir():
        raise EarwitnessError(f"{output}: is a folder; name a file, such as {output / 'my.sounds'}")
    make_folder(output.parent)
    with _ONE_THREAD, locked(output.parent, [Path(output.name)]):
        is_adding = not fresh and is_model(output)
        stored = stored_examples(output) if is_adding else Examples()
        origins = {review.verdict.origin for review in stored.reviews}
        given = Corrections(output, read_model(output) if is_adding else [], origins, encoding)
        given.read(paths, audio, is_usable)
        folders, warnings = given.folders, given.warnings
        guard = _guard(output, paths, given, force)

        new = Examples(reviews=list(_excerpts(given)))
        for folder in folders:
            new = new.plus(read_examples(folder, warnings))
        kept = [old for old in stored.reviews if not any(e.withdraws(old.verdict) for e in given.reviewed)]
        changes_model = (new.background and is_adding) or len(kept) < len(stored.reviews)
        if not (new.sounds or new.reviews or changes_model):
            cause = next(iter(warnings), "needs reviewed events, or a folder of recordings for each sound")
            raise EarwitnessError(f"{paths[0]}: nothing to learn from: {cause.removeprefix(f'{paths[0]}: ')}")
        examples = replace(stored, reviews=kept).plus(new)
        learner = Learner(examples)
        templates = learner.templates()
        write_model(output, examples, templates, guard)

    old, now, asked = ({review.verdict.key for review in each.reviews} for each in (stored, examples, new))
    shots = [(shot, shot.verdict) for shot in learner.shots if shot.verdict and shot.verdict.key in asked]
    names = {verdict.key: str(verdict) for _, verdict in shots}
    wrong = {verdict.key for shot, verdict in shots if is_heard(shot, verdict, templates) != verdict.present}
    tested = {verdict.key: verdict.present for _, verdict in shots if verdict.key not in old}
    return Taught(
        output,
        list(examples.sounds),
        len(now),
        is_adding,
        leave_one_out(learner, warnings) if folders else {},
        sum(tested.values()),
        len(tested) - sum(tested.values()),
        *cross_validate(learner, tested, given.earlier),
        learnt=[name for key, name in names.items() if key not in wrong],
        unlearnt=[name for key, name in names.items() if key in wrong],
        forgotten=len(old - {review.verdict.key for review in kept} - asked),
        warnings=warnings,
    )


def _guard(output: Path, paths: Sequence[Path], given: Corrections, force: bool) -> Guard:
    """Examples may lie in linked folders, and a model may lie among them without being an input."""
    is_ours = output.is_file() and is_as_written(output)
    inputs = [*(path for path in paths if not path.is_dir()), *(each.audio for each in given.reviewed)]
    inputs += [each for folder in given.folders for each in (folder, *folder.glob("*/"))]
    guard = Guard([] if is_ours else inputs, force)
    if is_ours and not guard.written(output):
        guard.adopt(output)
    guard.check(output)
    return guard


def _excerpts(given: Corrections) -> Iterator[Review]:
    paths = {each.recording: each.audio for each in given.reviewed}
    verdicts = [verdict for each in given.reviewed for verdict in each.verdicts()]
    confirmed = Counter({verdict.key: verdict.label for verdict in verdicts if verdict.present}.values())
    for label, count in confirmed.items():
        if count > MOST_CONFIRMED:
            given.warnings.append(f"{label}: {MOST_CONFIRMED} of its {count:,} confirmed events are used")

    def excerpt(piece: Verdict) -> Review:
        path, end = paths[piece.recording], piece.offset + piece.heard.end + CONTEXT_SECONDS
        samples = load(path, channel=piece.channel, start=piece.offset, end=end)
        if len(samples) <= (piece.heard.start + 0.01) * SAMPLE_RATE:
            raise EarwitnessError(f"{path}: it ends before {clock(piece.start)}; is it the right recording?")
        return Review(piece, samples)

    for verdict in current(verdicts):
        yield from needed_pieces(map(excerpt, verdict.pieces()))


def events_with(templates: Sequence[Template], frames: Frames) -> list[Event]:
    """What the built-in detector finds with these templates, in audio whose frames are already computed."""
    detector = TaughtDetector(built_in_detector(), templates, "")
    states = segment(detector.rescored([frames]), detector.classes)
    return [event for state in states for event in state.closed]


def is_heard(shot: Shot, verdict: Verdict, templates: Sequence[Template]) -> bool:
    """Whether the verdict's label is detected in its span, given these templates."""
    events = events_with(templates, shot.frames)
    return any(is_kind_of(event.label, shot.label) and event.overlap(verdict.heard) > 0 for event in events)


def cross_validate(
    learner: Learner, keys: Collection[object], earlier: Sequence[Template]
) -> tuple[Errors, Errors]:
    """The errors on the verdicts with these `keys`, before and after teaching.

    Before is with the `earlier` templates. After is with templates learnt from the other folds.
    """
    before, after = dict[object, bool](), dict[object, bool]()
    ordered = sorted(keys, key=repr)
    for fold in (set(ordered[first::FOLDS]) for first in range(min(FOLDS, len(ordered)))):
        held = [(shot, shot.verdict) for shot in learner.shots if shot.verdict and shot.verdict.key in fold]
        # A relabelled event is two verdicts on one sound, and neither may teach the other.
        rest = [s for s in learner.shots if not (s.verdict and any(s.verdict.meets(v) for _, v in held))]
        for wrong, templates in ((before, earlier), (after, learner.templates(rest))):
            wrong |= {v.key: v.present for shot, v in held if is_heard(shot, v, templates) != v.present}
    missed_before, missed_after = sum(before.values()), sum(after.values())
    return Errors(missed_before, len(before) - missed_before), Errors(missed_after, len(after) - missed_after)


def leave_one_out(learner: Learner, warnings: list[str]) -> dict[str, list[bool]]:
    """For each sound, whether each example gets its label and no other when it is left out of teaching."""
    sounds = sounds_of(shot for shot in learner.shots if not shot.verdict)
    templates = [learner.templates_of(sound, learner.shots) for sound in sounds]
    recognised: dict[str, list[bool]] = defaultdict(list, {sound[0].label: [] for sound in sounds})
    for own, sound in enumerate(sounds):
        label = sound[0].label
        if len(sound) < 3:
            warnings.append(f"{label}: three examples or more are far more reliable")
        for shot in sound[: MOST_CHECKED if len(sound) > 1 else 0]:
            trial = learner.templates_of([other for other in sound if other is not shot], learner.shots)
            trial += [template for other, some in enumerate(templates) if other != own for template in some]
            peaks = match(trial, shot.views[0].points).max(axis=0)
            found = sorted({str(trial[place].label) for place in np.flatnonzero(peaks >= SoundClass.high)})
            recognised[label].append(found == [label])
            if mistaken := [other for other in found if other != label]:
                warnings.append(f'{shot.name}: sounds like "{mistaken[0]}"; is it in the right folder?')
            elif not found:
                warnings.append(f'{shot.name}: unlike the other examples of "{label}"')
    return recognised
