"""`describe` against stored outputs. After a meant change, run with UPDATE_GOLDEN=1 and read the diff."""

import json
import os
from pathlib import Path

import pytest

from tests.commands import describe

GOLDEN = Path(__file__).parent / "fixtures" / "golden"


def stored(name, output):
    if os.environ.get("UPDATE_GOLDEN"):
        (GOLDEN / name).write_text(output, encoding="utf-8")
    return (GOLDEN / name).read_text(encoding="utf-8")


@pytest.mark.parametrize(("name", "flags"), [("story", []), ("rules", ["--detail"])])
def test_a_day_of_events_reads_the_same(name, flags):
    output = describe("--events", GOLDEN / "day.tsv", *flags).stdout
    assert output == stored(f"day.{name}.txt", output)


def test_the_example_holds_the_same_events(example):
    """Int8 arithmetic differs between processors, so figures may move, and doubtful events come and go."""
    timeline = json.loads(describe(example, "-f", "json").stdout)
    sure = [event for event in timeline["events"] if event["confidence"] > 0.5]
    rows = [[event[key] for key in ("label", "start", "end", "confidence")] for event in sure]
    expected = json.loads(stored("yard.json", json.dumps(rows) + "\n"))
    assert rows == [pytest.approx(row, abs=0.2) for row in expected]
