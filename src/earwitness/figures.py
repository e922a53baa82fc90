"""Times and counts as people read them."""


def clock(seconds: float, *, tenths: bool = False, hours: bool = False) -> str:
    """2:05, 2:05.3 or 1:02:05. `hours` keeps the hours when they are zero."""
    whole, tenth = divmod(int(seconds * 10 + 0.5) if tenths else int(seconds + 0.5) * 10, 10)
    hour, minute, second = whole // 3600, whole // 60 % 60, whole % 60
    reading = f"{hour}:{minute:02}:{second:02}" if hour or hours else f"{minute}:{second:02}"
    return f"{reading}.{tenth}" if tenths else reading


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
