"""`earwitness teach`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def teach(
    examples: Annotated[
        Path,
        typer.Argument(
            help="Holds one folder of recordings for each sound, named as it should be told. "
            "A folder named background may hold what is none of them."
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write, for describe --sounds.")],
) -> None:
    """Learn new sounds from a few recordings of each."""
    from earwitness.errors import EarwitnessError
    from earwitness.events.teaching.checks import leave_one_out
    from earwitness.events.teaching.examples import read_examples
    from earwitness.events.teaching.learning import learn
    from earwitness.events.teaching.model_file import write_model
    from earwitness.export.fields import one_line
    from earwitness.figures import counted

    if output.is_dir():
        raise EarwitnessError(f"{output}: is a folder; name a file, such as {output / 'my.sounds'}")
    warnings: list[str] = []
    recordings = read_examples(examples, warnings)
    lessons = learn(recordings)
    recognised = leave_one_out(lessons, warnings)
    write_model(output, recordings, [lesson.template() for lesson in lessons])

    print("Leave-one-out check: is each example recognised from the others of its sound?")
    width = max(len(one_line(label)) for label in recognised)
    for label, passed in recognised.items():
        result = f"{sum(passed)} of {len(passed)}" if passed else "not checked: only one example"
        print(f"  {one_line(label):{width}}  {result}")
    for warning in warnings:
        print(f"earwitness: warning: {one_line(warning)}", file=sys.stderr)
    print(f"Wrote {counted(len(lessons), 'sound')} to {one_line(str(output))}, for describe --sounds.")
