"""`earwitness classes`."""

import json

from earwitness.cli.options import chosen_format, option, with_settings
from earwitness.io.text import one_line
from earwitness.settings import Settings


@with_settings("detector", "sounds")
def classes(settings: Settings, format: str = option("--format -f F", "text or json.", "text")) -> None:
    """List the sounds that it can hear."""
    from earwitness.loading import load_detector
    from earwitness.ontology.classes import lineages, stand_ins

    listed = load_detector(settings.detector, sounds=settings.sounds).classes
    if chosen_format(format, ("text", "json")) == "json":
        fields = ("label", "audioset_id", "parent", "told")
        print(json.dumps([{name: getattr(sound, name) for name in fields} for sound in listed], indent=1))
        return
    ancestors, reported_as = lineages(listed), stand_ins(listed)
    places = {sound.label: place for place, sound in enumerate(listed)}
    # Each class stands under its own parent, wherever it is among the detector's outputs.
    paths = {label: [places.get(name, -1) for name in (*ancestors[label][::-1], label)] for label in places}
    for sound in sorted(listed, key=lambda sound: paths[sound.label]):
        name = "  " * len(ancestors[sound.label]) + one_line(sound.label)
        stand_in = reported_as.get(sound.label)
        note = "" if sound.told else f"told as {stand_in}" if stand_in else "in scores only"
        print(f"{name:<24} {sound.audioset_id or '':<12} {note}".rstrip())
