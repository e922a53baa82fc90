import pytest
from typer.testing import CliRunner

from earwitness.cli.annotate import app
from earwitness.timeline import Event, Timeline

FARM = """
name = "farm"

[activities]
Feeding = "The round of the animals."
Repairs = "Mending fences and sheds."

[subactivities]
FeedCows = { description = "In the cowshed.", inside = "Feeding" }
FeedHens = { description = "In the hen run.", inside = "Feeding" }
Saw = { description = "Sawing planks.", inside = "Repairs" }
Drill = { description = "Drilling holes.", inside = "Repairs" }
"""


@pytest.fixture
def farm(tmp_path):
    """A taxonomy.toml in tmp_path, where the commands find it beside their files."""
    (tmp_path / "taxonomy.toml").write_text(FARM)
    return tmp_path / "taxonomy.toml"


@pytest.fixture
def annotate():
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def heard(tmp_path):
    """Save a timeline of (label, start, end) events, as `describe --format json` would."""

    def save(events, duration):
        events = [Event(label=label, start=start, end=end) for label, start, end in events]
        path = tmp_path / "barn.wav.json"
        path.write_text(Timeline(source="barn.wav", duration=duration, events=events).model_dump_json())
        return path

    return save
