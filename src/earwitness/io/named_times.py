"""The times that recorders, phones and cameras put in file names, and what the rest of a name says."""

import re
import unicodedata
from datetime import UTC, datetime, timedelta, timezone
from pathlib import PurePath

# A two-digit year could be the day, and four digits after a date could be a counter, so neither is read.
_DATE = r"(?<!\d)(?P<year>(?:19|20)\d\d)[-_.]?(?P<month>0[1-9]|1[0-2])[-_.]?(?P<day>[0-3]\d)"
# A hyphen may also begin a counter or an end time, so only the offsets that are in use are read.
_WEST = r"-(?:(?:0[1-9]|1[0-2])(?::?00|[-_]00(?![-_]\d))|0[239][-_:]?30|00:00)"
_NAMED_TIME = re.compile(
    rf"""(?P<utc>GMT|UTC[-_ ]?|PXL_)?{_DATE}  # Zoom's and Pixel phones' names are in UTC
    # Words ("at", "um", "birdnet") or a folder's end may come between only if the time is punctuated.
    (?:[-_ $]{{0,3}}T?|(?P<words>-birdnet-RTSP_\d+-|\D{{1,12}})(?=\d\d?[-_.:h]\d\d[-_.:m]\d\d))
    (?P<hour>\d\d|\d(?=[-_.:h]\d\d\D))[-_.:h]?(?P<minute>[0-5]\d)[-_.:m]?(?P<second>[0-5]\d)
    # A fraction of a second. Three digits after an underscore may be a counter, and are skipped.
    (?:(?:[.,]|[-_](?=\d+[Z+])|(?=(?:\d{{3}})+(?!\d)))(?P<fraction>\d{{1,9}})
        |[-_](?:\d{{3}})+(?=[_ ]?[AP]M|$)|_\d{{3}}(?!\d))?s?(?!\d)
    # PM, pm or p. m.
    (?:[-_.\s]?(?P<half>[AP])\.?\s?M\.?(?![A-Z\d]))?
    # An offset, as in +0200, -04:00 or (GMT+2); or else Z or UTC alone.
    (?:(?:[-_ (]{{0,2}}(?:UTC|GMT)|(?=\+)|(?<=:\d\d)(?=-\d\d$)|[_ (]{{0,2}}(?=\+\d\d:?\d\d|{_WEST}))
        (?P<sign>[+-])(?P<hours>1[0-4]|0?\d)(?:[-_:]?(?P<minutes>00|30|45)|(?!\.\d))(?!\d)
    |(?P<zulu>Z|[-_ (]{{0,2}}(?:UTC|GMT))(?![A-Z]))?""",
    re.VERBOSE | re.IGNORECASE,
)
# Chinese, Japanese and Korean phones put the half of the day before the time.
_HALF_BEFORE = re.compile(r"(?i)(?:(?P<A>上午|午前|오전|[-_ ]AM)|(?P<P>下午|午後|오후|[-_ ]PM))[-_ ]?$")
_FRIGATE = re.compile(r"(\d{4}-\d\d-\d\d)/(\d\d)/[^/]+/(\d\d)\.(\d\d)\.\w+$")
# AudioMoth's first firmware: seconds since 1970, from 2017 on. With digits alone it could be a counter.
_HEXADECIMAL = re.compile(r"(?!\d{8})(?:5[89A-F]|[67][\dA-F])[\dA-F]{6}")
_TRACK = re.compile(
    r"[-_ .](?:(?:tr|trk|track|ch|channel|mic|iso)[-_ ]?[\dLR][-_\dLRMS]*|LR|MS|L|R|mix)$", re.I
)


def time_in_name(path: PurePath) -> datetime | None:
    """When a recording began, by its name. The date may be its folder's name."""
    try:
        if found := _FRIGATE.search(path.as_posix()):
            return datetime.fromisoformat("{}T{}:{}:{}Z".format(*found.groups()))
        if _HEXADECIMAL.fullmatch(path.stem):
            return datetime.fromtimestamp(int(path.stem, 16), UTC)
        name = unicodedata.normalize("NFKC", path.stem)
        found = _NAMED_TIME.search(name) or _NAMED_TIME.search(f"{path.parent.name[-10:]}/{name}")
        return found and _moment(found)
    except ValueError:
        return None


def without_times(name: str) -> str:
    return _NAMED_TIME.sub("", name)


def recorder_in_name(path: PurePath) -> tuple[str, ...]:
    """What the paths of one recorder's files share: the folder and the name, less times and counters."""
    folder, stem = path.parent.as_posix(), path.stem
    hour = f"{began:%H}" if (began := time_in_name(path)) else ""
    folder = re.sub(rf"(?:{_DATE}|\d{{4}}/\d\d/\d\d)(?:/{hour}(?=/|$))?", "", without_times(folder))
    if not (found := _NAMED_TIME.search(stem)):
        return folder, *_TRACK.findall(stem)
    serial, rest = stem[: found.start()], without_times(stem[found.end() :])
    # A number by itself counts files. One that ends a word, as in SMA0001 or mic2, names a recorder.
    rest = re.sub(r"(?i)^T$|(?<![a-z\d])(?:part|pt|seg|chunk|file)?[-_ ]?\d+|[\W_]", "", rest)
    serial = "" if serial.strip("_- ").isdecimal() else serial
    return folder, serial, *re.findall(r"\d+", found["words"] or ""), rest


def _moment(found: re.Match[str]) -> datetime:
    year, month, day = map(int, found.group("year", "month", "day"))
    hour, minute, second = map(int, found.group("hour", "minute", "second"))
    before = _HALF_BEFORE.search(found["words"] or "")
    half = found["half"] or (before and before.lastgroup)
    if half and 1 <= hour <= 12:
        hour = hour % 12 + 12 * (half.upper() == "P")
    zone = UTC if found["utc"] or found["zulu"] else None
    if found["sign"]:
        offset = timedelta(hours=int(found["hours"]), minutes=int(found["minutes"] or 0))
        zone = timezone(-offset if found["sign"] == "-" else offset)
    microseconds = int((found["fraction"] or "").ljust(6, "0")[:6])
    return datetime(year, month, day, hour, minute, second, microseconds, zone)
