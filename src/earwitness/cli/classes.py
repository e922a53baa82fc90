"""`earwitness classes`."""

import json
from enum import StrEnum
from typing import Annotated

import typer

from earwitness.cli.options import with_settings
from earwitness.settings import Settings


class Format(StrEnum):
    text = "text"
    json = "json"


@with_settings("detector", "sounds")
def classes(
    settings: Settings,
    format: Annotated[Format, typer.Option("--format", "-f", case_sensitive=False)] = Format.text,
) -> None:
    """List the sounds that it can hear."""
    from earwitness.io.text import one_line
    from earwitness.loading import load_detector
    from earwitness.ontology.classes import lineages, stand_ins

    listed = load_detector(settings.detector, sounds=settings.sounds).classes
    if format is Format.json:
        rows = [
            {"label": s.label, "audioset_id": s.audioset_id, "parent": s.parent, "told": s.told}
            for s in listed
        ]
        print(json.dumps(rows, indent=1))
        return
    broader, told_as = lineages(listed), stand_ins(listed)
    places = {sound.label: place for place, sound in enumerate(listed)}
    # Each class under its own parent, wherever it stands among the detector's outputs.
    for sound in sorted(
        listed, key=lambda s: [places.get(name, -1) for name in (*broader[s.label][::-1], s.label)]
    ):
        name = "  " * len(broader[sound.label]) + one_line(sound.label)
        stand_in = told_as.get(sound.label)
        note = "" if sound.told else f"told as {stand_in}" if stand_in else "in scores only"
        print(f"{name:<24} {sound.audioset_id or '':<12} {note}".rstrip())
