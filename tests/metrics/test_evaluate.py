"""`earwitness.evaluate`. tests/cli/test_evaluate.py has the tables that it reads."""

import doctest
import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

import earwitness
from earwitness.cli.evaluate import app
from earwitness.timeline import Event, Timeline


def test_the_manuals_examples():
    page = Path(__file__).parents[2] / "docs" / "evaluation.md"
    failed, attempted = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
    assert attempted > 10
    assert not failed


def test_values_paths_and_timelines_give_what_the_command_prints(tmp_path):
    truth = {"a.wav": [(0, 2, "dog"), (5, 9, "rain")]}
    found = {"a.wav": [(0.1, 2.0, "dog"), (5.0, 7.5, "rain")]}
    for name, rows in {"truth": truth, "found": found}.items():
        (tmp_path / name).write_text("".join("a.wav\t{}\t{}\t{}\n".format(*row) for row in rows["a.wav"]))
    flags = ["--reference", tmp_path / "truth", "--estimate", tmp_path / "found", "--offset-share", 0.5]
    printed = json.loads(
        CliRunner().invoke(app, ["events", *map(str, flags), "-f", "json", "--quick"]).stdout
    )
    events = [Event(start=start, end=end, label=label) for start, end, label in found["a.wav"]]
    timeline = Timeline(source="a.wav", duration=9, events=events)
    assert printed["event_f1"] == 1
    for sides in [(truth, found), (str(tmp_path / "truth"), {"a.flac": events}), (truth, timeline)]:
        assert earwitness.evaluate("events", *sides, offset_share=0.5, quick=True) == printed
    assert earwitness.evaluate("events", truth, found, quick=True)["event_f1"] == 0.5


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (("caption", ["a"], ["a"]), {}, "choose from captions"),
        (("classes", ["a"], ["a"]), {"collar": 1}, "takes no collar"),
        (("classes", ["a"], ["a"]), {"level": "scenes"}, "level"),
        (("classes", ["a"]), {}, "the estimate is a path"),
        (("classes", ["a", "b"], ["a"]), {}, "2 items, but the estimate 1"),
        (("sequences", {"a": "chop fry"}, {"a": ["chop"]}), {}, r"reference\['a'\]"),
        (("events", [[(2, 1, "dog")]], [[]]), {}, "start <= end"),
        (("captions", "nowhere.csv", ["a"]), {}, "nowhere.csv"),
    ],
)
def test_a_mistake_is_named(arguments, options, cause):
    with pytest.raises(earwitness.EarwitnessError, match=cause):
        earwitness.evaluate(*arguments, **options)
