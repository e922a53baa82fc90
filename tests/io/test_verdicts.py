import pytest

from earwitness.errors import EarwitnessError
from earwitness.formats.event_tables import read_event_table, read_events
from earwitness.formats.label_tables import read_labels


def saved(tmp_path, heading, *cells):
    """A table of a dog, a cat and an owl, with one more column."""
    rows = (
        f"{n};{n + 1};{label};{cell}\n" for n, (label, cell) in enumerate(zip(LABELS, cells, strict=False))
    )
    (path := tmp_path / "table.csv").write_text(
        f"start;end;label;{heading}\n{''.join(rows)}", encoding="utf-8"
    )
    return path


def labels(events):
    return [event.label for event in events[""]]


LABELS = ("dog", "cat", "owl")


@pytest.mark.parametrize(
    ("heading", "right", "wrong"),
    [
        ("verify", "y", "n"),
        ("Valid", "1", "0"),
        ("Valid", "1.0", "0.0"),
        ("correct", "TRUE", "FALSE"),
        ("isCorrect?", "WAHR", "FALSCH"),
        ("manual_validation", "Yes", "No (wind)"),
        ("Correct species?", "y", "n"),
        ("label valid", "1", "0"),
        ("keep", "✓", "✗"),
        ("TP/FP", "TP", "FP"),
        ("false positive", "no", "yes"),
        ("not valid", "0", "1"),
        ("delete", "", "x"),
        ("status", "accepted", "rejected"),
        ("Anna", "ok", "wrong"),
        ("notes", "far away", "False positive"),
        ("review", "T", "F"),
        ("real?", "y", "n"),
        ("use", "1", "0"),
        ("error", "0", "1"),
        ("result", "pass", "fail"),
        ("status", "confirmed", "false"),
        ("correct", "✅", "❌"),
        ("reviewed;correct", "yes;yes", "yes;no"),
    ],
)
def test_a_row_marked_wrong_is_rejected(tmp_path, heading, right, wrong):
    path, notes = saved(tmp_path, heading, right, wrong, ""), []
    table = read_event_table(path)
    assert (labels(table.events), labels(table.rejected)) == (["dog", "owl"], ["cat"])
    assert labels(read_events(path, notes)) == ["dog", "owl"]
    assert notes == ["left out 1 row marked wrong"]


def test_only_rows_marked_right_are_confirmed(tmp_path):
    table = read_event_table(saved(tmp_path, "verified", "y", "?", ""))
    assert [(event.label, event.confirmed) for event in table.events[""]] == [("dog", True), ("owl", False)]
    assert (labels(table.unsure), table.has_verdicts) == (["cat"], True)


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("reviewed", ("yes", "no")),
        ("confirmed;level_dbfs", ("False;-3", "False;-3")),
        ("verified by", ("Ann", "")),
        ("checked", ("JS", "")),
        ("overlap", ("yes", "no")),
        ("is_background", ("True", "False")),
        ("Quality", ("ok", "bad")),
        ("sex", ("m", "f")),
        ("direction", ("N", "N")),
        ("error", ("0.25", "1.5")),
        ("true label", ("-", "n/a")),
    ],
)
def test_other_columns_reject_nothing(tmp_path, heading, cells):
    assert labels(read_events(saved(tmp_path, heading, *cells))) == ["dog", "cat"]


def test_a_corrected_label_replaces_the_first(tmp_path):
    table = read_event_table(saved(tmp_path, "correct;true label", "n;fox", "y;Cat", ";"))
    assert (labels(table.events), labels(table.rejected)) == (["fox", "cat", "owl"], ["dog"])


def test_one_marked_view_rejects_a_raven_selection(tmp_path):
    (path := tmp_path / "table.txt").write_text(
        "Selection\tView\tBegin Time (s)\tEnd Time (s)\tCall\tValid\n"
        "1\tWaveform 1\t2\t6\tdog\t\n1\tSpectrogram 1\t2\t6\tdog\tno\n"
    )
    assert read_events(path) == {"": []}


def test_a_table_of_classes_follows_verdicts_too(tmp_path):
    (path := tmp_path / "table.csv").write_text("file,label,correct\na,dog,y\na,cat,n\n")
    assert read_labels(path) == {"a": {"dog": 1}}


@pytest.mark.parametrize(
    ("heading", "cell", "cause"),
    [
        ("correct", "x", "line 3: correct is 'x'"),
        ("valid", "-1", "line 3: valid is '-1'"),
        ("is_cat", "n", "line 3: 'is_cat' may hold verdicts"),
        ("Anna", "n", "line 3: 'Anna' may hold verdicts"),
    ],
)
def test_an_unclear_verdict_is_refused(tmp_path, heading, cell, cause):
    with pytest.raises(EarwitnessError, match=cause):
        read_events(saved(tmp_path, heading, "y", cell))
