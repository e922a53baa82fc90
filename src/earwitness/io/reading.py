"""Files that are read whole, and the one place where bytes become text."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from earwitness.errors import EarwitnessError, UsageError

LARGEST_FILE_MB, LARGEST_DIALOGUE_MB = 256, 16
ENCODING_ADVICE = "if words look wrong, name its --encoding"
# What subtitle editors save. With chardet's rarer candidates left in, it misreads more short Western files.
_DIALOGUE_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in range(1250, 1258)),
    *("iso8859-2", "iso8859-9", "koi8-r", "cp874", "gb18030", "big5hkscs", "cp932", "euc-jp", "cp949"),
)


class Decoded(NamedTuple):
    """`notes` has a line for the user if the text's code page had to be guessed."""

    text: str
    notes: list[str]


def known_encoding(name: str) -> str:
    """Check the value of --encoding."""
    try:
        b"a".decode(name, errors="ignore")
    except (LookupError, TypeError, ValueError):
        raise UsageError(f"no encoding named {name!r}: give one such as utf-8, cp1250 or gbk") from None
    return name


def read_bytes(path: Path, largest_mb: int = LARGEST_FILE_MB) -> bytes:
    """The whole file. One that is larger than `largest_mb` is refused before it is read."""
    limit = largest_mb << 20
    try:
        with Path(path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe
            if size <= limit and len(content := file.read(size or limit + 1)) <= limit:
                return content
    except OSError as error:
        raise EarwitnessError(f"{path}: cannot read: {error.strerror or error}") from error
    raise EarwitnessError(f"{path}: over the limit of {largest_mb} MB for such a file: is it the right one?")


def decode(content: bytes, encoding: str | None = None, *, is_dialogue: bool = False) -> tuple[str, str]:
    """The text, and the encoding that it was read in.

    Dialogue has enough words for chardet to recognise its code page. A table or a tag may have one word,
    which chardet misreads ("niño" as "nińo"), so ftfy reads it as Unicode or else as Western European.
    """
    if is_dialogue and not encoding:
        import chardet

        # Cue times are no evidence of a language, and in a short file they outweigh the words.
        words = re.sub(rb"\d+\s+\d+:[\d:,. >-]+", b"", content) or content
        found = chardet.detect(
            words,
            max_bytes=len(words) + 1,
            include_encodings=_DIALOGUE_ENCODINGS,
            prefer_superset=True,
            compat_names=False,
        )
        encoding = found["encoding"] or "utf-8"
    if encoding:
        return content.decode(encoding), encoding
    from ftfy import guess_bytes

    return guess_bytes(content)


def read_decoded(path: Path, encoding: str | None = None, *, is_dialogue: bool = False) -> Decoded:
    """A user's text file, in `encoding` or else in the one that it appears to have."""
    content = read_bytes(path, LARGEST_DIALOGUE_MB if is_dialogue else LARGEST_FILE_MB)
    try:
        text, used = decode(content, encoding and known_encoding(encoding), is_dialogue=is_dialogue)
    except UnicodeError as error:
        cause = getattr(error, "encoding", encoding)
        raise EarwitnessError(f"{path}: not text in {encoding or cause}: name its --encoding") from error
    if re.search(r"[\x01-\x08]", text[:100]):
        raise EarwitnessError(f"{path}: not a text file: save it as text (a table as CSV)")
    is_guess = not (encoding or used.startswith("utf") or content.isascii())
    note = f"not UTF-8, so read as {used.removeprefix('sloppy-')}: {ENCODING_ADVICE}"
    return Decoded(text.removeprefix("\ufeff"), [note] if is_guess else [])


def read_text(path: Path) -> str:
    return read_decoded(path).text
