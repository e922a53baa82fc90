"""`earwitness app`."""

import gc
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from earwitness.cli.options import with_settings
from earwitness.cli.progress import say
from earwitness.errors import EarwitnessError
from earwitness.settings import Settings

_HEARING = ("timezone", "channel", "sensitivity", "sounds", "detector")
_FOLDER = typer.Argument(
    metavar="[FOLDER]", help="Of recordings. By default this one; at home, ~/earwitness."
)
_AUDIO = typer.Option(metavar="DIR", help="Where the recordings are, if FOLDER holds only outputs.")


@with_settings(*_HEARING, "transcribe", "speech_model", "language")
def serve(
    settings: Settings,
    folder: Annotated[Path | None, _FOLDER] = None,
    audio: Annotated[list[Path] | None, _AUDIO] = None,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, show_default="any free one")] = 0,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
) -> None:
    """Open a folder of recordings in the browser: read, search, listen, correct and teach."""
    from earwitness.app import background, library, server

    if folder is None:  # a terminal opens at home, and not all the sound and video under there is meant
        folder = Path.home() / "earwitness" if Path.home().is_relative_to(Path.cwd()) else Path.cwd()
        folder.mkdir(exist_ok=True)
    if missing := next((path for path in (folder, *(audio or ())) if not path.is_dir()), None):
        raise EarwitnessError(f"{missing}: {'not a' if missing.exists() else 'no such'} folder")

    def announce(address: str) -> None:
        print(address, flush=True)
        say(f"{folder} is open at this address, for this computer only. Ctrl-C ends it.")
        if not no_browser:
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()

    gc.set_threshold(100_000)  # a large archive is a million small objects, and none is garbage
    with suppress(KeyboardInterrupt):
        server.serve(background.Background(library.Library(folder, settings, audio or [])), port, announce)
