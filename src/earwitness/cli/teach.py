"""`earwitness teach`."""

from pathlib import Path

from typer import Argument

from earwitness.cli.options import option
from earwitness.cli.progress import report
from earwitness.errors import Notes
from earwitness.io.text import counted, one_line

_PATHS = (
    "Reviewed timelines, or folders of them; corrected Audacity, Raven or CSV tables; "
    "or a folder that holds a folder of recordings for each sound, named as it should be reported."
)


def teach(
    paths: list[Path] = Argument(metavar="PATH...", help=_PATHS),
    output: Path = option("--output -o MODEL", "The model to write or add to, for --sounds.", ...),
    audio: list[Path] | None = option("--audio DIR", "Where the recordings are, if not beside the reviews."),
    fresh: bool = option("--fresh", "Forget what the model was taught before.", False),
    encoding: str | None = option("--encoding NAME", "Of the tables: utf-8, cp1250, gbk.", shown="detected"),
    force: bool = option("--force", "Replace a file that is not an unedited model.", False),
) -> None:
    """Learn from your corrections, or learn new sounds from a few recordings of each."""
    from earwitness.teaching.teach import teach as learn

    taught = learn(paths, output, audio or [], fresh, force, encoding)
    if taught.recognised:
        print("Leave-one-out check: is each example recognised from the others of its sound?")
    width = max((len(one_line(label)) for label in taught.recognised), default=0)
    for label, passed in taught.recognised.items():
        result = f"{sum(passed)} of {len(passed)}" if passed else "not checked: only one example"
        print(f"  {one_line(label):{width}}  {result}")
    if taught.before != taught.after:
        print(f"Errors on {taught.confirmed} confirmed and {taught.rejected} rejected events, each held out:")
        for name, wrong in (("before", taught.before), ("after", taught.after)):
            print(f"  {name:6} {wrong.missed + wrong.false:3}  ({wrong.missed} missed, {wrong.false} false)")
    if given := len(taught.learnt) + len(taught.unlearnt):
        print(f"Learnt {len(taught.learnt):,} of {counted(given, 'verdict')}, checked on their own audio.")
    if taught.forgotten:
        print(f"Forgot {counted(taught.forgotten, 'verdict')} that you took back.")
    report(Notes(warnings=[*(f"could not learn: {each}" for each in taught.unlearnt), *taught.warnings]))
    held = [counted(len(taught.sounds), "sound")] * bool(taught.sounds)
    held += [counted(taught.reviewed_events, "reviewed event")] * bool(taught.reviewed_events)
    print(f"Wrote {' and '.join(held)} to {one_line(str(output))}, for describe --sounds.")
    if taught.was_added_to:
        print("It keeps what it was taught before; --fresh starts anew.")
