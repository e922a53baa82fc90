"""Every answer is about the right audio, whatever was renamed, replaced, filtered, joined or reviewed."""

import json
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import earwitness
from earwitness.store.store import LEDGER_NAME
from tests.commands import run
from tests.store.tones import HERTZ, counts, ok, record, reject, stereo

pytestmark = [pytest.mark.usefixtures("tones"), pytest.mark.filterwarnings("ignore::UserWarning")]
SCENE = ("dog", 0.8), ("dog", 4), ("cough", 6.4)


@pytest.fixture(autouse=True)
def scene(tones):
    record("in/a.wav", *SCENE)


def test_a_renamed_recording_counts_once_keeps_its_review_and_is_not_analysed_again(tones):
    ok("describe in -o out -f json,csv")
    reject("out/a.wav.json")
    Path("in/a.wav").rename("in/b.wav")
    ok("describe in -o out -f json,csv")
    assert (counts("out"), tones.passes) == (({"dog": 1, "cough": 1}, 8), 1)
    assert Path("out/b.wav.csv").read_text().count("dog") == 1
    assert [match.source for match in earwitness.find("dog", "out")] == ["b.wav"]
    Path("out/a.wav.json").unlink()
    ok("describe in -o out -f json,csv --sensitivity 0.6")
    assert counts("out")[0] == {"dog": 1, "cough": 1}


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.aiff"])
def test_editing_the_tags_keeps_the_recording_and_its_review(name, tones):
    record(f"r/{name}", *SCENE)
    ok("describe r -o out -f json,csv")
    reject(f"out/{name}.json")
    record(f"r/{name}", *SCENE, title="Rex at the gate")
    assert counts("out", "r")[0] == {"dog": 1, "cough": 1}
    ok("describe r -o out -f json,csv")
    assert (Path(f"out/{name}.csv").read_text().count("dog"), tones.passes) == (1, 1)


def test_copies_count_once_and_equal_audio_with_other_clocks_twice():
    for name in ("b.wav", "x/c.wav"):
        record(f"in/{name}", *SCENE)
    ok("describe in -o out -f json")
    assert len(list(Path("out").rglob("*.json"))) == 3
    assert counts("out") == counts("in") == counts("in", "out") == ({"dog": 2, "cough": 1}, 8)
    for hour in (22, 23):
        record(f"timed/20260601_{hour}0000.wav", *SCENE)
    ok("describe timed -o timed-out")
    assert counts("timed-out") == counts("timed") == ({"dog": 4, "cough": 2}, 16)
    Path("timed/20260601_230000.wav").rename("timed/20260602_000000.wav")  # the clock was an hour slow
    ok("describe timed -o timed-out")
    assert [count.period[8:13] for count in earwitness.tally("timed-out", only="cough")] == ["01T22", "02T00"]


def test_a_second_recorder_is_not_taken_for_part_of_a_join():
    record("sites/north/20260601_220000.wav", ("dog", 0.8))
    record("sites/north/20260601_220008.wav", ("dog", 1.6))
    record("sites/south/20260601_220000.wav", ("cough", 0.8))
    ok("describe sites --join -o out -f json")
    assert counts("out") == counts("out", "sites") == ({"dog": 2, "cough": 1}, 24)


def test_a_filtered_timeline_hides_nothing_and_is_no_evidence_of_absence():
    ok("describe in -o all -f json")
    ok("describe in -o dogs -f json --only dog")
    ok("describe in -o coughs -f csv --only cough")
    assert earwitness.load("dogs/a.wav.json").model_dump()["filter"] == {"only": ["dog"], "ignore": []}
    for sources in (["all", "dogs"], ["dogs", "coughs"], ["dogs", "in"]):
        assert len(earwitness.find("dog then cough", sources)) == 1
    unsure = ok("find dog dogs").stdout, run("find", "dog without cough", "dogs")
    assert unsure[0] and not unsure[1].stdout and "may have been there" in unsure[1].stderr
    assert len(earwitness.find("dog without cough within 3 seconds", ["dogs", "coughs"])) == 1
    assert "no recording has" not in ok("find cough dogs").stderr
    assert earwitness.tally("dogs", only="cough") == []
    assert b"cough" not in Path("dogs", LEDGER_NAME).read_bytes()
    ok("describe in -o all -f json --only dog")
    assert b"cough" not in Path("all", LEDGER_NAME).read_bytes()


@pytest.mark.parametrize("folder", ["in", "out"])
def test_replaced_audio_gives_its_new_events_or_a_line_that_says_stale(folder):
    ok(f"describe in -o {folder} -f json")
    shutil.copytree(folder, "kept", ignore=shutil.ignore_patterns("*.wav"))
    record("in/a.wav", ("door slam", 0.8))
    assert counts(folder, "in/a.wav")[0] == {"door slam": 1}
    result = run("find", "dog", f"{folder}/a.wav.json")
    assert (result.returncode, result.stdout, "stale" in result.stderr) == (1, "", True)
    assert "data:audio" not in ok(f"describe {folder}/a.wav.json -f html").stdout
    record("elsewhere/old.wav", *SCENE)  # the card was copied before it was used again
    assert counts(folder, "elsewhere", "in")[0] == {"dog": 2, "cough": 1, "door slam": 1}


def test_other_audio_is_neither_cut_nor_learnt_from():
    record("in/b.wav", ("cough", 0.8))
    ok("describe in --join -o out -f json")
    review = reject("out/a.wav.json")
    shutil.move("in", "moved")
    record("in/b.wav", ("door slam", 0.8))
    record("other/a.wav", ("door slam", 0.8))
    cut = run("find", "dog", "out", "--cut", "cuts", "--audio", "other")
    taught = run("teach", "out", "-o", "my.sounds", "--audio", "other")
    for result in (cut, taught):
        assert result.returncode == 1 and "not the recording that was described" in result.stderr
    assert not list(Path().glob("cuts/*.wav")) and not Path("my.sounds").exists()
    Path("moved/a.wav").rename("moved/renamed.wav")
    run("find", "dog", "out", "--cut", "cuts", "--audio", "moved")
    assert len(list(Path().glob("cuts/*.wav"))) == 1
    assert json.loads(Path("out/a.wav.json").read_text()) == review


@pytest.mark.parametrize("added", ["0.wav", "c.wav"])
def test_a_reviewed_join_that_grows_keeps_the_review_and_counts_the_rest(added):
    record("in/b.wav", ("dog", 1.6))
    ok("describe in --join -o out -f json,csv")
    reject("out/a.wav.json", -1)
    record(f"in/{added}", ("door slam", 0.8))
    ok("describe in --join -o out -f json,csv --table all.csv")
    assert counts("out") == ({"dog": 2, "cough": 1, "door slam": 1}, 24)
    assert [Path("all.csv").read_text().count(label) for label in ("dog", "door slam")] == [2, 1]


def test_a_review_saved_from_a_filtered_page_loses_no_earlier_verdict():
    ok("describe in -o out -f json,html")
    reject("out/a.wav.json")
    ok("describe in -o out -f json,html --only cough")
    page = Path("out/a.wav.html").read_text(encoding="utf-8")
    shown = json.JSONDecoder().raw_decode(page, page.index('"timeline":') + len('"timeline":'))[0]
    assert shown["rejected"] == [] and len(shown["events"]) == 1
    Path("out/a.wav.json").write_text(json.dumps(shown))
    reject("out/a.wav.json")
    assert counts("out")[0] == {"dog": 1}
    ok("describe in -o out -f json,csv")
    assert counts("out")[0] == {"dog": 1} and len(Path("out/a.wav.csv").read_text().splitlines()) == 2
    Path("out/a.wav.json").unlink()
    ok("describe in -o out -f json,csv")
    assert counts("out")[0] == {"dog": 2, "cough": 1}


def test_an_export_of_a_review_follows_each_later_verdict():
    ok("describe in -o out -f json")
    for dogs in (1, 0):
        reject("out/a.wav.json")
        ok("describe out/a.wav.json -o shared -f csv")
        assert Path("shared/a.wav.json.csv").read_text().count("dog") == dogs


def test_a_typo_in_a_review_is_named_and_undoes_no_verdict():
    ok("describe in -o out -f json,csv")
    reject("out/a.wav.json")
    ok("describe in -o out -f json,csv")
    Path("out/a.wav.json").write_text(broken := Path("out/a.wav.json").read_text()[:-1] + ",}")
    assert "not valid JSON" in ok("describe in -o out -f json,csv --force").stderr
    assert (Path("out/a.wav.json").read_text(), Path("out/a.wav.csv").read_text().count("dog")) == (broken, 1)


def test_a_join_leaves_the_outputs_of_another_recording_with_a_parts_name():
    record("day1/b.wav", ("door slam", 0.8))
    record("in/b.wav", ("cough", 0.8))
    ok("describe day1 -o out -f csv")
    ok("describe in --join -o out -f csv")
    assert counts("out") == ({"dog": 2, "cough": 2, "door slam": 1}, 24)


@pytest.mark.parametrize("flags", ["--end 3", "--start 7", "--only dog"])
def test_a_partial_timeline_does_not_stand_for_a_recording_that_is_named(flags):
    ok(f"describe in -o out {flags}")
    assert counts("out", "in/a.wav") == ({"dog": 2, "cough": 1}, 8)
    assert "cough" not in counts(".")[0]


def test_channels_are_parts_of_one_recording_and_a_review_speaks_for_its_own():
    stereo("two/s.wav", [("dog", 0.8), ("dog", 4)], [("cough", 6.4)])
    for channel in (1, 2):
        ok(f"describe two -o {channel} -f json --channel {channel}")
    assert counts("1", "2") == ({"dog": 2, "cough": 1}, 8)
    assert earwitness.find("dog without cough", ["1", "2"]) == []
    reject("1/s.wav.json")
    ok("describe two -o 1 -f csv")
    assert counts("1")[0] == {"dog": 1, "cough": 1} and "cough" in Path("1/s.wav.csv").read_text()
    ok("describe two -o mix -f json")
    reject("mix/s.wav.json")
    ok("describe two -o mix -f csv --channel 2")
    assert [label in Path("mix/s.wav.csv").read_text() for label in ("dog", "cough")] == [False, True]


def test_a_review_of_one_part_does_not_freeze_the_rest_of_a_join(tones, monkeypatch):
    record("in/b.wav", ("dog", 1.6), ("cough", 4))
    ok("describe in -o out -f json")
    reject("out/b.wav.json")
    ok("describe in --join -o out -f json")
    monkeypatch.setitem(HERTZ, "cough", 3000)  # as if a new model no longer heard coughs
    ok("describe in --join -o out -f json --force")
    assert counts("out")[0] == {"dog": 2, "cough": 1}


def test_a_clock_that_is_corrected_after_a_review_reaches_the_search():
    ok("describe in -o out -f json --recorded-at 2026-06-01T22:00")
    reject("out/a.wav.json")
    ok("describe in -o out -f json --recorded-at 2026-06-02T03:00")
    assert [match.clock for match in earwitness.find("dog", "out")] == ["2026-06-02T03:00:04"]
    assert {count.period for count in earwitness.tally("out")} == {"2026-06-02T03:00:00"}


def test_a_clock_that_was_typed_into_a_review_holds():
    record("r/20260601_220000.wav", *SCENE)
    ok("describe r -o out -f json,csv")
    saved = Path("out/20260601_220000.wav.json")
    saved.write_text(json.dumps(reject(saved) | {"recorded_at": "2026-06-02T03:00:00"}))
    ok("describe r -o out -f json,csv")
    assert [match.clock for match in earwitness.find("dog", "out")] == ["2026-06-02T03:00:04"]
    assert "2026-06-02T03:00:04" in saved.with_suffix(".csv").read_text()


def test_no_event_counts_twice_at_the_edge_of_a_review_or_its_filter():
    ok("describe in -o out -f json --only dog --end 4.24")
    review = reject("out/a.wav.json")
    review["events"].append({"label": "door slam", "start": 2.4, "end": 2.8, "confirmed": True})
    Path("out/a.wav.json").write_text(json.dumps(review))
    ok("describe in -o out -f csv")
    assert counts("out")[0] == {"dog": 1, "cough": 1, "door slam": 1}


def test_cuts_among_the_recordings_are_not_described_again():
    ok("find dog in --cut in/cuts")
    assert "1 described" in ok("describe in -o out").stderr
    assert "2 described" in ok("describe in/cuts -o cuts").stderr


def test_a_timeline_saved_from_python_knows_its_audio_and_an_array_has_none_to_guard():
    earwitness.describe("in/a.wav").save("kept/mine.json")
    assert "2 files in" in ok("find dog kept --cut cuts").stderr
    record("in/a.wav", ("door slam", 0.8))
    assert "stale" in run("tally", "kept").stderr
    for seconds in (1, 2):
        earwitness.describe(np.zeros(16000 * seconds), sample_rate=16000).save("latest.json")
    assert earwitness.load("latest.json").duration == 2


def test_the_index_lists_all_that_the_folder_holds():
    def listed():
        page = Path("out/index.html").read_text(encoding="utf-8")
        return [
            name for name in "abcd" if f'href="./{name}.wav.html"' in page
        ], "could not be described" in page

    Path("in/d.wav").write_text("Dear diary")
    record("day2/b.wav", ("dog", 1.6))
    record("c.wav", ("dog", 2.4))
    run("describe", "in", "-o", "out", "-f", "html")
    ok("describe day2 -o out -f html")
    ok("describe c.wav -o out -f html")
    assert listed() == (["a", "b", "c"], True)
    record("in/d.wav", ("dog", 3.2))
    ok("describe in/d.wav -o out -f html")
    assert listed() == (["a", "b", "c", "d"], False)
    assert [path.name for path in Path("out").glob(".*") if path.stat().st_size] == [LEDGER_NAME]


def test_a_new_captioner_clock_or_hierarchy_does_not_detect_again(tones):
    ok("describe in -o out -f json")
    for flags in ("--captioner neural", "--tag 0", "--hierarchy none", "--recorded-at 2026-06-01T22:00"):
        before = tones.passes
        ok(f"describe in -o out -f json {flags}")
        assert tones.passes == before
        assert Path("out/a.wav.json").read_text() == ok(f"describe in/a.wav -f json {flags}").stdout


def test_a_taggers_class_list_is_part_of_the_model(tones):
    Path("ced").mkdir()
    Path("ced/model.onnx").write_text("stands in for a network")
    for passes, classes in ((1, "dog"), (1, "dog"), (2, "cat")):
        Path("ced/class_labels_indices.csv").write_text(classes)
        ok("describe in -o out --detector ced/model.onnx")
        assert tones.passes == passes


def test_a_folder_moves_with_its_recordings_and_its_ledger_names_no_user(tmp_path):
    ok("describe in -o out/deep -f csv")
    assert str(tmp_path).encode() not in Path("out/deep", LEDGER_NAME).read_bytes()
    Path("trip").mkdir()
    for name in ("in", "out"):
        shutil.move(name, "trip")
    assert "2 files in cuts" in ok("find dog trip/out --cut cuts").stderr


def test_nested_output_folders_share_their_records():
    record("in/may/b.wav", ("dog", 1.6))
    ok("describe in -o out -f csv")
    assert counts("out/may") == ({"dog": 1}, 8)
    ok("describe in/may -o out/may -f csv --only cough")
    ok("describe in -o out -f csv")
    assert counts("out") == ({"dog": 3, "cough": 1}, 16)


def test_a_folder_named_like_a_default_model_is_not_taken_for_one():
    for _ in range(2):
        said = ok("describe in -o small -f html").stderr
    assert "1 up to date" in said


def test_a_damaged_or_newer_ledger_gives_one_line():
    ok("describe in -o out -f json")
    with closing(sqlite3.connect(Path("out", LEDGER_NAME))) as ledger:
        ledger.execute("PRAGMA user_version = 99")
    assert "needs a newer earwitness" in run("describe", "in", "-o", "out").stderr
    Path("out", LEDGER_NAME).write_text("Dear diary" * 100)
    for command in (["describe", "in", "-o", "out"], ["tally", "out"]):
        result = run(*command)
        assert (result.returncode, result.stderr.count("\n"), "damaged" in result.stderr) == (1, 1, True)


def test_a_search_keeps_its_list_of_many_timelines_and_sees_each_edit(monkeypatch):
    monkeypatch.setattr("earwitness.search.archive.FEWEST_WORTH_A_LEDGER", 2)
    for number in (1, 2):
        earwitness.describe(events=[{"label": "dog", "start": number, "end": 9}]).save(f"{number}.json")
    Path(LEDGER_NAME).unlink()
    shutil.rmtree("in")
    assert len(earwitness.find("dog", ".")) == 2 and Path(LEDGER_NAME).exists()
    Path("1.json").write_text(Path("1.json").read_text().replace('"dog"', '"cat"'))
    Path("2.json").unlink()
    assert (earwitness.find("dog", "."), len(earwitness.find("cat", "."))) == ([], 1)


def test_each_way_in_reads_the_same_recording():
    record("odd/take.rec", *SCENE)
    assert counts("odd")[0] == {"dog": 2, "cough": 1}
    record("20260601_220000.wav", *SCENE)
    known = earwitness.describe("20260601_220000.wav", events=[{"label": "dog", "start": 1, "end": 2}])
    assert known.recorded_at == "2026-06-01T22:00:00"
    ok("describe in -o out -f csv,json")
    earwitness.describe("in/a.wav", only="cough").save("out/a.wav.csv")
    assert "dog" not in Path("out/a.wav.csv").read_text()
    Path("out/a.wav.json").write_text(Path("out/a.wav.json").read_text().replace('"dog"', '"cat"'))
    ok("annotate draft out/a.wav.json -o a.eaf")
    assert "dog" not in Path("a.eaf").read_text()


@pytest.mark.parametrize("seed", range(12))
def test_answers_agree_with_the_audio_as_it_is_whatever_was_done(seed):
    """Each take has one event of each sound, at times that no other take has."""
    rng, takes, names = random.Random(seed), iter(range(1, 99)), iter(range(1000))
    files, places, heard = {}, {}, set()  # each path's take; each take's last path; (take, label)
    unlisted = set()  # takes whose last known path has gone, which is how an offline archive looks
    shutil.rmtree("in")

    def take_of(label, start):
        return round((start % 12 - 4 * list(HERTZ).index(label)) / 0.08)

    def write(path):
        files[path] = take = next(takes)
        places[take] = path
        record(path, *((label, 4 * place + 0.08 * take) for place, label in enumerate(HERTZ)), seconds=12)
        heard.update((take, label) for label in HERTZ)

    def found(*sources):
        matches = earwitness.find("dog or cough or door slam", sources, on_error=errors.append)
        return sorted((take_of(match.labels[0], match.start), match.labels[0]) for match in matches)

    for _ in range(2):
        write(Path(f"in/{next(names)}.wav"))
    ok("describe in -o out -f json")
    for _ in range(14):
        path, errors = rng.choice(sorted(files)), []
        action = rng.choice(
            ["describe", "describe", "filter", "join", "add", "rename", "replace", "review", "review"]
        )
        if action in ("describe", "filter", "join"):
            flags = {"describe": [], "filter": ["--only", rng.choice(list(HERTZ))], "join": ["--join"]}[
                action
            ]
            result = run("describe", "in", "-o", "out", "-f", rng.choice(["json", "json,csv"]), *flags)
            assert result.returncode == 0 or "review of other audio" in result.stderr, result.stderr
        elif action == "add":
            write(Path(f"in/{next(names)}.wav"))
        elif action == "rename":
            new = Path("in", rng.choice(["", "may"]), f"{next(names)}.wav")
            new.parent.mkdir(exist_ok=True)
            files[path.rename(new)] = files.pop(path)
            unlisted.update(take for take, place in places.items() if place == path)
            places[files[new]] = new
        elif action == "replace":
            write(path)
        elif saved := [
            each for each in sorted(Path("out").rglob("*.json")) if json.loads(each.read_text())["events"]
        ]:
            review = reject(rng.choice(saved), 0)
            said = {
                (take_of(e["label"], e["start"]), e["label"]): key
                for key in ("rejected", "events")
                for e in review[key]
            }
            heard = (heard - said.keys()) | {sound for sound, key in said.items() if key == "events"}
        now = sorted(sound for sound in heard if sound[0] in files.values())
        offline = unlisted - set(files.values())
        everything = found("out", "in")
        assert [sound for sound in everything if sound[0] not in offline] == now
        assert sum(counts("out", "in")[0].values()) == len(everything)
        alone = found("out")
        assert {sound for sound in alone if sound[0] not in offline} <= set(now) and len(alone) == len(
            set(alone)
        )
        assert all("stale" in str(error) for error in errors)
