"""`earwitness app`."""

import gc
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

import typer

from earwitness.cli.options import option, with_settings
from earwitness.cli.progress import say
from earwitness.errors import EarwitnessError
from earwitness.settings import Settings

_HEARING = ("timezone", "channel", "sensitivity", "sounds", "detector")
_FOLDER = "Of recordings. By default this one; at home, ~/earwitness."


@with_settings(*_HEARING, "transcribe", "speech_model", "language")
def serve(
    settings: Settings,
    folder: Path | None = typer.Argument(None, metavar="[FOLDER]", help=_FOLDER),
    audio: list[Path] | None = option("--audio DIR", "Where the recordings are, if not in FOLDER."),
    port: int = typer.Option(0, metavar="N", min=0, max=65535, show_default="any free one"),
    no_browser: bool = option("--no-browser", "Only print the address.", False),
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
