import json
from collections import Counter
from datetime import datetime, timedelta

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import earwitness
from earwitness.timeline import Event, Part
from tests.commands import describe, run
from tests.search.timelines import saved, timeline

NIGHT = "2026-06-01T23:59:00"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def rows(sources, **options):
    counts = earwitness.tally(sources, **options)
    return [
        (c.period.removeprefix("2026-06-"), c.label, c.events, c.seconds, c.recorded_seconds) for c in counts
    ]


@pytest.fixture
def night(tmp_path):
    saved(
        tmp_path,
        ("dog", 50, 80, 0.9, -20),
        ("dog", 90, 95, 0.9, -12),
        ("<crow>", 1, 2),
        duration=120,
        recorded_at=NIGHT,
    )
    saved(tmp_path, source="b.wav", duration=3600, recorded_at="2026-06-02T03:00:00")
    return tmp_path


def test_an_event_counts_where_it_begins_and_its_seconds_are_shared(night):
    counts = json.loads(run("tally", night, "--only", "barking", "-f", "json").stdout)
    assert [tuple(row.values()) for row in counts] == [
        ("2026-06-01T23:00:00", "dog", 1, 10, -20, 60),
        ("2026-06-02T00:00:00", "dog", 1, 25, -12, 60),
        ("2026-06-02T03:00:00", None, 0, 0, None, 3600),
    ]
    assert rows(night, by="day", only="dog") == [("01", "dog", 1, 10, 60), ("02", "dog", 1, 25, 3660)]
    assert rows(night, by="file", ignore="<crow>") == [
        ("a.wav", "dog", 2, 35, 120),
        ("b.wav", None, 0, 0, 3600),
    ]


def test_quiet_hours_differ_from_unrecorded_ones(night):
    text = run("tally", night).stdout
    assert (
        "2026-06-02 01:00 to 2026-06-02 03:00  not recorded\n\n2026-06-02 03:00  1 h recorded, quiet" in text
    )
    assert [line.count("█") for line in text.splitlines() if "dog" in line] == [30, 12, 30]
    page = run("tally", night, "--only", "dog", "-f", "html").stdout
    assert [page.count(f'<td class="{kind}') for kind in ("heard", "quiet", "off")] == [2, 1, 45]
    assert "<crow>" not in run("tally", night, "-f", "html").stdout


def test_only_what_was_analysed_counts_as_recorded():
    parts = [Part(source="a.wav", start=0, end=60), Part(source="b.wav", start=7260, end=7300)]
    joined = timeline(start=20, duration=7300, parts=parts, recorded_at=NIGHT)
    assert rows(joined) == [("01T23:00:00", None, 0, 0, 40), ("02T02:00:00", None, 0, 0, 40)]


def test_a_recording_with_no_clock_is_counted_by_name():
    scenes = [timeline(("dog", 1, 2)), timeline(("dog", 3599, 3602), source="b.wav", duration=3700)]
    with pytest.warns(UserWarning, match="2 recordings with no clock"):
        assert rows(scenes) == [
            ("a.wav", "dog", 1, 1, 60),
            ("b.wav +0:00:00", "dog", 1, 1, 3600),
            ("b.wav +1:00:00", "dog", 0, 2, 100),
        ]


def test_the_hour_that_comes_twice_is_two_hours():
    scenes = [timeline(source=f"{n}.wav", recorded_at=f"2026-06-01T02:00:00+0{n}:00") for n in (1, 2)]
    assert [row[0] for row in rows(scenes)] == ["01T02:00:00+02:00", "01T02:00:00+01:00"]
    assert [row[0] for row in rows(scenes[0])] == ["01T02:00:00+01:00"]


def test_one_recording_counts_once_and_a_review_wins(tmp_path):
    events, fields = [("dog", 1, 2, 0.7), ("dog", 30, 32, 0.8)], {"recorded_at": NIGHT, "recording_id": "a"}
    wrong = Event(label="dog", start=1, end=2, confidence=0.7)
    saved(tmp_path / "reviewed", events[1], name="a (1).json", rejected=[wrong], **fields)
    saved(tmp_path / "out", *events, **fields)
    saved(tmp_path / "backup", *events, **fields)
    saved(tmp_path / "excerpt", ("dog", 30.1, 32, 0.75), start=20, **fields)
    assert rows([tmp_path, tmp_path / "out" / "a.wav.json"]) == [("01T23:00:00", "dog", 1, 2, 60)]


def test_a_review_with_no_id_is_known_by_its_name_and_its_first_event(tmp_path):
    wrong = Event(label="dog", start=1, end=2)
    saved(tmp_path / "downloads", ("dog", 30, 32), name="a (1).json", rejected=[wrong], recorded_at=NIGHT)
    saved(tmp_path / "out", ("dog", 1, 2), ("dog", 30, 32), recorded_at=NIGHT)
    assert rows(tmp_path) == [("01T23:00:00", "dog", 1, 2, 60)]


def test_a_join_stands_for_its_parts_and_overlapping_excerpts_add_up(tmp_path):
    parts = [
        Part(source=f"{n}.wav", recording_id=n, start=at, end=at + 60) for n, at in (("a", 0), ("b", 60))
    ]
    saved(
        tmp_path / "1" / "joined",
        ("dog", 55, 65),
        duration=120,
        parts=parts,
        recorded_at=NIGHT,
        recording_id="ab",
    )
    saved(tmp_path / "1", ("dog", 55, 60), recording_id="a", recorded_at=NIGHT)
    saved(tmp_path / "1", ("dog", 0, 5), source="b.wav", recording_id="b", recorded_at="2026-06-02T00:00:00")
    assert rows(tmp_path / "1", by="day") == [("01", "dog", 1, 5, 60), ("02", "dog", 0, 5, 60)]
    saved(tmp_path / "2", ("dog", 1, 2), ("dog", 30, 31), name="x.json", duration=40, recorded_at=NIGHT)
    saved(tmp_path / "2", ("dog", 30.2, 31), ("dog", 50, 51), name="y.json", start=25, recorded_at=NIGHT)
    assert rows(tmp_path / "2") == [("01T23:00:00", "dog", 3, 3, 60)]


def test_two_recorders_with_the_same_file_names_both_count(tmp_path):
    saved(tmp_path / "north", ("dog", 1, 2), recorded_at=NIGHT)
    saved(tmp_path / "south", ("dog", 5, 7), recorded_at=NIGHT)
    with pytest.warns(UserWarning, match="at the same time"):
        assert rows(tmp_path) == [("01T23:00:00", "dog", 2, 3, 60)]
    by_file = rows([tmp_path / "north", tmp_path / "south"], by="file")
    assert [row[0] for row in by_file] == ["north/a.wav", "south/a.wav"]


@given(st.integers(0, 4000), st.lists(st.tuples(st.integers(0, 5000), st.integers(1, 4000)), max_size=5))
def test_hours_agree_with_a_count_second_by_second(offset, spans):
    began = datetime(2026, 6, 1, 22) + timedelta(seconds=offset)
    scene = timeline(*(("dog", a, a + b) for a, b in spans), duration=9000, recorded_at=began.isoformat())

    def by_hour(seconds):
        return Counter(
            f"{datetime(2026, 6, 1, 22) + timedelta(hours=n):%dT%H}:00:00"
            for n in ((offset + s) // 3600 for s in seconds)
        )

    heard, onsets = by_hour({s for a, b in spans for s in range(a, a + b)}), by_hour(a for a, _ in spans)
    hours = Counter(dict.fromkeys(by_hour([0, 3000, 6000, 8999]), 0))
    assert [(row[0], row[2], row[3]) for row in rows(scene)] == [(h, onsets[h], heard[h]) for h in hours]


def test_wrong_usage_is_named(night):
    for flags, cause in [
        (("--by", "week"), "hour, day or file"),
        (("--only", "dgo"), "No sound"),
        (("-f", "x"), "format"),
    ]:
        ended = run("tally", night, *flags)
        assert ended.returncode == 2 and cause in ended.stderr


def test_described_files_are_told_apart_by_their_contents(tmp_path):
    for site, level in (("north", 0.1), ("south", 0.2)):
        (tmp_path / site).mkdir()
        soundfile.write(tmp_path / site / "20260601_235900.wav", np.full(8000, level), 8000)
    flags = ("--captioner", "rules", "--hierarchy", "none", "--jobs", 1)
    for site, out in (("north", "1"), ("south", "2"), ("north", "3")):
        assert describe(tmp_path / site, "-o", tmp_path / out, *flags).returncode == 0
    assert len({row[0] for row in rows(tmp_path, by="file")}) == 2
