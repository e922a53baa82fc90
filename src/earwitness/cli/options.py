"""Declares flags, and turns the fields of Settings into flags, so that each option is declared once."""

from collections.abc import Callable, Collection
from dataclasses import Field, fields
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any

import typer

from earwitness.errors import UsageError
from earwitness.settings import Settings

_PANELS = {
    "Input": ("channel", "start", "end", "recorded_at", "timezone", "frame_rate", "encoding"),
    "Models": ("detector", "captioner", "tag", "hierarchy"),
    "Speech": ("transcribe", "speech_model", "language"),
}

Command = Callable[..., None]


def option(usage: str, help: str, default: Any = None, shown: str = "", panel: str | None = None) -> Any:
    """A flag, to use as a parameter's default. `usage` is as the help shows it, such as "--output -o DIR".

    `shown` is how the help describes the default.
    """
    names = [word for word in usage.split() if word[0] == "-"]
    metavar = " ".join(usage.split()[len(names) :])  # given None, Typer shows a switch as `--force <bool>`
    details: dict[str, Any] = {"metavar": metavar, "show_default": shown or True, "rich_help_panel": panel}
    # Typer would refuse an unreadable path as wrong usage, and before the other inputs had their turn.
    return typer.Option(default, *names, help=help, readable=False, **details)


def chosen_format(format: str, choices: Collection[str]) -> str:
    if format.lower() not in choices:
        raise UsageError(f"no format named {format!r}: choose from {', '.join(choices)}")
    return format.lower()


def with_settings(*names: str) -> Callable[[Command], Command]:
    """Gives a command the flags of these settings, or of all, in place of its `settings` parameter."""
    chosen = [field for field in fields(Settings) if field.name in names or not names]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**given: Any) -> None:
            options = {field.name: given.pop(field.name) for field in chosen}
            command(settings=Settings.parse(**options), **given)

        own = [each for each in signature(command).parameters.values() if each.name != "settings"]
        parameters = [*own, *map(_flag, chosen)]
        run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _flag(field: Field) -> Parameter:
    """A setting that has a parser of ours gets the text as it was typed."""
    about, is_list = field.metadata, field.default == ()
    kind: Any = list[str] | None if is_list else str | None if about["parse"] else field.type
    panel = next((name for name, held in _PANELS.items() if field.name in held), "Sounds")
    usage, default = f"--{field.name.replace('_', '-')} {about['metavar']}", field.default
    flag = option(usage, about["help"], None if is_list or about["parse"] else default, about["shown"], panel)
    return Parameter(field.name, Parameter.KEYWORD_ONLY, default=flag, annotation=kind)
