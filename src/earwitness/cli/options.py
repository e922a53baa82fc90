"""Turns the fields of Settings into flags, so that each option is declared once."""

import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from functools import wraps
from typing import Annotated, Any

import typer

from earwitness.settings import Settings

_PANELS = {
    "Input": ("channel", "start", "end", "recorded_at", "timezone", "frame_rate", "encoding"),
    "Models": ("detector", "captioner", "tag", "hierarchy"),
    "Speech": ("transcribe", "speech_model", "language"),
}

Command = Callable[..., None]


def option(panel: str, help: str, *names: str, **details: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, **details)


def with_settings(*names: str, panel: str = "") -> Callable[[Command], Command]:
    """Gives a command the flags of these settings, or of all, in place of its `settings` parameter."""
    chosen = [field for field in fields(Settings) if field.name in names or not names]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**given: Any) -> None:
            options = {field.name: given.pop(field.name) for field in chosen}
            command(settings=Settings.parse(**options), **given)

        own = [each for each in inspect.signature(command).parameters.values() if each.name != "settings"]
        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in own] + [
            _flag(field, panel) for field in chosen
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _flag(field: Field, panel: str) -> inspect.Parameter:
    about, default = field.metadata, field.default
    # What has a parser of ours reaches it as typed. Typer would refuse a path before the other inputs' turn.
    kind: Any = list[str] | None if default == () else str | None if about["parse"] else field.type
    panel = panel or next((name for name, held in _PANELS.items() if field.name in held), "Sounds")
    flag = f"--{field.name.replace('_', '-')}"
    declared = option(
        panel, about["help"], flag, metavar=about["metavar"], show_default=about["shown"] or True
    )
    default = None if default == () or about["parse"] else default
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, declared]
    )
