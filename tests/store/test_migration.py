"""Output folders as releases 0.1 and 0.2 left them, copied to another place.

In that of 0.2, a.flac and the join in night/ are reviewed, a.flac.txt is edited, b.flac has only a CSV, and
c.flac.json is a review of audio that was replaced afterwards.
"""

import shutil
from pathlib import Path

import pytest

import earwitness
from tests.commands import identities, outputs, run
from tests.store.tones import counts, ok

FIXTURES = Path(__file__).parents[1] / "fixtures"
REVIEWS = ("a.flac.json", "c.flac.json", "night/1.flac.json")
pytestmark = [pytest.mark.usefixtures("tones"), pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture
def folder(tones):
    shutil.copytree(FIXTURES / "folder-0.2", ".", dirs_exist_ok=True)
    return outputs(Path("out"))


def test_a_search_sees_all_of_an_old_folder_and_changes_no_output(folder, tones):
    for _ in range(2):
        events, _ = counts("out", "in/a.flac", "in/b.flac", "in/night")
        assert [events.get(label) for label in ("fox", "cat", "crow")] == [1, 1, 1]
    assert (tones.passes, outputs(Path("out"))) == (0, folder)
    assert not [path for path in Path("out").rglob(".*") if path.suffix in (".done", ".receipt")]
    assert "1 file in" in ok("find fox out --cut cuts --audio in").stderr
    assert "not the recording" in run("find", "owl", "out", "--cut", "cuts", "--audio", "in").stderr


def test_describing_again_keeps_every_review_and_edit_and_replaces_the_rest(folder):
    result = run(
        "describe",
        *sorted(Path("in").glob("*.flac")),
        "-o",
        "out",
        "-f",
        "json,csv,text",
        "--table",
        "out/all.csv",
    )
    assert sorted(line.split(": ")[1] for line in result.stderr.splitlines() if ": kept" in line) == [
        "out/a.flac.txt",
        "out/c.flac.json",
    ]
    ok("describe in/night --join -o out/night -f json,csv")
    now = outputs(Path("out"))
    assert all(now[name] == folder[name] for name in (*REVIEWS, "a.flac.txt"))
    assert b"fox" in now["a.flac.csv"] and b"fox" in now["all.csv"] and b"cat" in now["night/1.flac.csv"]
    assert b"owl" not in now["all.csv"] and b"crow" not in now["b.flac.csv"]
    assert counts("out")[0] == {"fox": 1, "cat": 1}
    written = identities(Path("out"))
    assert "1 up to date" in ok("describe in/night --join -o out/night -f json,csv").stderr
    assert identities(Path("out")) == written


def test_a_recording_that_was_touched_is_still_itself_at_the_second_search(folder, tmp_path):
    for record in Path("out").rglob(".*.done"):
        record.write_text(record.read_text().replace("/recordings", tmp_path.resolve().as_posix()))
    for _ in range(2):
        assert [counts("out")[0].get(label) for label in ("fox", "cat", "crow", "owl")] == [1, 1, 1, None]


def test_a_search_from_above_leaves_the_records_with_their_outputs(folder):
    earwitness.describe(events=[]).save("notes.csv")  # makes a ledger above the output folder
    earwitness.find("fox", ".", on_error=print)
    Path("trip").mkdir()
    shutil.move("out", "trip")
    Path(".earwitness.db").unlink()
    ok("describe in/b.flac -o trip/out -f csv")
    assert counts("trip")[0]["cat"] == 1


def test_python_may_replace_an_old_output(folder):
    earwitness.describe("in/b.flac").save("out/b.flac.csv")
    assert Path("out/b.flac.csv").read_bytes() != folder["b.flac.csv"]


def test_outputs_of_the_first_release_are_searched_and_kept():
    shutil.copytree(FIXTURES / "folder-0.1", ".", dirs_exist_ok=True)
    before, command = outputs(Path("out")), "describe in -o out -f text,json,csv,html --table out/all.csv"
    assert counts("out")[0] == {"crow": 1}
    result = run(*command.split())
    assert (result.returncode, result.stderr.count("no record of writing it")) == (1, len(before))
    assert outputs(Path("out")) == before
    ok(f"{command} --force")
    assert counts("out")[0] == {}
