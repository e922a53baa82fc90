"""`teach`: from reviews, corrected tables and folders of examples to a model of taught sounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from earwitness.errors import EarwitnessError
from earwitness.store.guard import Guard
from earwitness.teaching.checks import Errors, cross_validate, leave_one_out
from earwitness.teaching.corrections import cut_reviews, read_corrections
from earwitness.teaching.examples import Examples, read_examples
from earwitness.teaching.learning import Learner
from earwitness.teaching.model_file import is_as_written, is_model, read_model, stored_examples, write_model


@dataclass(frozen=True)
class Taught:
    """What the model at `path` now holds, and how well the new material was learnt.

    `recognised` says for each example of each sound whether the others recognise it.
    `before` and `after` are the errors on the newly `confirmed` and `rejected` events.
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
    warnings: list[str]


def teach(
    paths: Sequence[Path], output: Path, audio: Sequence[Path] = (), fresh: bool = False, force: bool = False
) -> Taught:
    if output.is_dir():
        raise EarwitnessError(f"{output}: is a folder; name a file, such as {output / 'my.sounds'}")
    warnings: list[str] = []
    folders, reviewed = read_corrections(paths, audio, warnings)
    is_ours = output.is_file() and is_as_written(output)
    # Examples may lie in linked folders, and a model may lie among them without being one.
    inputs = [
        *(path for path in paths if not path.is_dir()),
        *folders,
        *(each for one in folders for each in one.glob("*/")),
    ]
    guard = Guard([] if is_ours else [*inputs, *(Path(each.audio.path) for each in reviewed)], force)
    if is_ours and not guard.written(output):
        guard.adopt(output)
    guard.check(output)

    is_adding = not fresh and is_model(output)
    stored = stored_examples(output) if is_adding else Examples()
    earlier = read_model(output) if is_adding and reviewed else []
    new = Examples(reviews=cut_reviews(reviewed, earlier))
    for folder in folders:
        new = new.plus(read_examples(folder, warnings))
    examples = stored.plus(new)
    if not (new.sounds or new.reviews or (new.background and is_adding)):
        cause = "needs reviewed events, or a folder of recordings for each sound"
        raise EarwitnessError(f"{paths[0]}: nothing to learn from: {cause}")
    learner = Learner(examples)
    recognised = leave_one_out(learner, warnings) if folders else {}
    verdicts = [review.verdict for review in new.reviews]
    before, after = cross_validate(learner, verdicts, earlier)
    write_model(output, examples, learner.templates(), guard)
    confirmed = sum(verdict.present for verdict in verdicts)
    held = list(examples.sounds), len(examples.reviews), is_adding
    return Taught(output, *held, recognised, confirmed, len(verdicts) - confirmed, before, after, warnings)
