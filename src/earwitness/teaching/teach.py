"""`teach`: from reviews, corrected tables and folders of examples to a model of taught sounds."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from earwitness.audio.decode import load
from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.errors import EarwitnessError
from earwitness.io.text import clock
from earwitness.io.writes import locked, make_folder
from earwitness.store.catalogue import Entry
from earwitness.store.guard import Guard
from earwitness.teaching.checks import Errors, cross_validate, is_heard, leave_one_out
from earwitness.teaching.corrections import Corrections
from earwitness.teaching.examples import Examples, read_examples
from earwitness.teaching.learning import Learner, needed_pieces
from earwitness.teaching.model_file import is_as_written, is_model, read_model, stored_examples, write_model
from earwitness.teaching.reviews import CONTEXT_SECONDS, MOST_CONFIRMED, Review, Verdict, current

_ONE_THREAD = threading.Lock()  # the lock on the model's file keeps only other processes out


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
