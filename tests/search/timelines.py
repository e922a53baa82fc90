import earwitness
from earwitness.timeline import Event


def timeline(*events, source="a.wav", duration=60.0, **fields):
    """Each event is (label, start, end), and then perhaps its confidence and its level."""
    names = ("label", "start", "end", "confidence", "level_dbfs")
    listed = [Event(**dict(zip(names, event, strict=False))) for event in events]
    return earwitness.Timeline(source=source, duration=duration, events=listed, **fields)


def saved(folder, *events, name=None, **fields):
    made = timeline(*events, **fields)
    folder.mkdir(parents=True, exist_ok=True)
    (path := folder / (name or f"{made.source}.json")).write_text(made.model_dump_json(indent=2))
    return path
