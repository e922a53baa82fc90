"""Files that are read whole, and the one place where bytes become text."""

import os
import re
from pathlib import Path

from earwitness.errors import EarwitnessError, UsageError, explained

LARGEST_FILE_MB, LARGEST_DIALOGUE_MB = 256, 16
ENCODING_ADVICE = "if words look wrong, name its --encoding"
# What subtitle editors save. With chardet's rarer candidates left in, it misreads more short Western files.
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_LATIN = ("cp1250", "cp1252", "cp1254", "cp1257", "iso8859-2", "iso8859-9")
_ALPHABETS = ("cp1251", "cp1253", "cp1255", "cp1256", "koi8-r", "cp874")
_CJK = ("gb18030", "big5hkscs", "cp932", "euc-jp", "cp949")
# Those of French and Dutch; German and Nordic; Spanish and Portuguese; Italian and Catalan; Icelandic.
_WESTERN_LETTERS = ("àâçéèêëîïôöœùûü", "äöüßåæøé", "áàâãçéêíñóôõúüºª", "àçèéìíïòóùúü", "áéíóúýþðæö")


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
    with explained(f"{path}: cannot read", OSError), Path(path).open("rb") as file:
        size = os.fstat(file.fileno()).st_size  # 0 for a pipe
        if size <= limit and len(content := file.read(size or limit + 1)) <= limit:
            return content
    raise EarwitnessError(f"{path}: over the limit of {largest_mb} MB for such a file: is it the right one?")


def decode(content: bytes, encoding: str | None = None, *, is_dialogue: bool = False) -> tuple[str, str]:
    """The text, and the encoding that it was read in.

    Dialogue has enough words for chardet to recognise its code page. A table or a tag may have one word,
    which chardet misreads ("niño" as "nińo"), so ftfy reads it as Unicode or else as Western European.
    """
    if is_dialogue and not encoding:
        encoding = _dialogue_encoding(content)
    if encoding or content.isascii():  # Importing ftfy is slow, and a recording's tags seldom need it.
        return content.decode(encoding or "utf-8"), encoding or "utf-8"
    from ftfy import guess_bytes

    return guess_bytes(content)


def _dialogue_encoding(content: bytes) -> str:
    import chardet

    # Cue times are no evidence of a language, and in a short file they outweigh the words.
    words = re.sub(rb"\d+\s+\d+:[\d:,. >-]+", b"", content) or content
    # A few accents among ASCII letters are not Cyrillic, though "à" and "è" alone spell Russian words.
    # Shift JIS writes kana as a byte from 0x81 to 0x83, which may have an ASCII letter after it.
    accents, letters = (len(re.findall(pattern, words)) for pattern in (rb"[\x80-\xff]", rb"[A-Za-z]"))
    is_latin = accents <= letters + 1 and not re.search(rb"[\x80-\xff]{3}|[\x81-\x83]", words)
    allowed = _UNICODE + _LATIN + (() if is_latin else _ALPHABETS + _CJK)
    guesses = chardet.detect_all(
        words, ignore_threshold=True, max_bytes=len(words) + 1, include_encodings=allowed, compat_names=False
    )
    scores = {guess["encoding"] or "utf-8": guess["confidence"] for guess in reversed(guesses)}
    # One cue is weak evidence, so the commonest code page gets a head start if it spells a Western language.
    western = set(re.findall(r"[^\W\x00-\x7f]", words.decode("cp1252", "replace").lower()))
    if is_latin and "cp1252" in scores and any(western <= set(own) for own in _WESTERN_LETTERS):
        scores["cp1252"] = 1.5 * scores["cp1252"] + 0.01
    return max(reversed(scores), key=scores.__getitem__)


def read_decoded(path: Path, encoding: str | None = None, is_dialogue: bool = False) -> tuple[str, list[str]]:
    """A user's text file, in `encoding` or else in the one that it appears to have.

    Also gives a note for the user, if a code page had to be guessed.
    """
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
    return text.removeprefix("\ufeff"), [note] if is_guess else []


def read_text(path: Path) -> str:
    return read_decoded(path)[0]
