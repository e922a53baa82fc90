"""Corrected files, made by the editors' own libraries, through check and build."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from praatio import textgrid
from pympi import Elan

from earwitness.annotation.sheet import Annotation, Sheet, read_sheet, render_sheet
from earwitness.errors import EarwitnessError, UsageError
from earwitness.formats.multiact import SPLITS, events_of, find_dataset, read_split
from tests.commands import outputs

GOOD = {
    "activities": [(0, 60, "Feeding")],
    "steps": [(0, 20, "FeedCows"), (30, 60, "FeedHens")],
    "events": [(1, 5, "cow"), (22, 24, "dog"), (58, 63, "hen")],
    "captions": [(0, 20, "Cows are fed."), (30, 60, "Then the hens, café-style.")],
}


def save(path, tiers, audio=None, layout="long_textgrid"):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".eaf":
        document = Elan.Eaf()
        for name, rows in tiers.items():
            document.add_tier(name)
            for start, end, text in rows:
                document.add_annotation(name, round(start * 1000), round(end * 1000), text)
        if audio:
            document.add_linked_file(audio)
        document.to_file(path)
    else:
        grid = textgrid.Textgrid(0, 100)
        for name, rows in tiers.items():
            grid.addTier(textgrid.IntervalTier(name, rows, 0, 100))
        grid.save(str(path), layout, includeBlankSpaces=True)
    return path


def same_json(one, other):
    return json.loads(one.read_bytes()) == json.loads(other.read_bytes())


def test_multiact_goes_to_elan_and_back_with_nothing_lost(annotate, data, tmp_path):
    annotate("convert", data / "multiact", "-o", tmp_path / "elan")
    for path in (tmp_path / "elan").rglob("*.eaf"):
        Elan.Eaf(path).to_file(path)  # Saved again by another program.
    built = annotate("build", tmp_path / "elan", "-o", tmp_path / "set")
    assert ["all", "17", "51", "473", "7350"] in [line.split() for line in built.stdout.splitlines()]
    assert built.stderr.count("overlaps") >= 29
    for file in (f"{split}/{name}.json" for split in SPLITS for name in ("hierarchical", "caption")):
        assert same_json(tmp_path / "set" / file, data / "multiact" / file)


def test_an_edit_in_elan_changes_only_what_was_edited(annotate, data, tmp_path):
    annotate("convert", data / "multiact" / "evaluation", "-o", tmp_path)
    document = Elan.Eaf(path := tmp_path / "evaluation" / "P01_109.eaf")
    document.remove_annotation("steps", 5000)
    document.add_annotation("steps", 0, 10085, "wipe tidy")
    document.to_file(path)
    annotate("build", path, "-o", tmp_path / "set")
    before, after = (read_split(folder / "evaluation")[0] for folder in (data / "multiact", tmp_path / "set"))
    assert (after.subactivities[0].label, after.subactivities[0].class_id) == ("WipeTidy", 9)
    assert after.subactivities[0].events == before.subactivities[0].events
    assert after.subactivities[1:] == before.subactivities[1:]


spans = st.lists(
    st.tuples(
        st.integers(0, 5000), st.integers(1, 3000), st.sampled_from(["dog", 'a "b" <c> & d', "猫", "=1"])
    ),
    max_size=8,
)


@pytest.mark.parametrize("name", ["a.eaf", "a.TextGrid"])
@given(spans)
def test_overlapping_events_survive_either_editor_s_format(tmp_path_factory, name, rows):
    events = sorted((start / 1000, (start + length) / 1000, label) for start, length, label in rows)
    path = tmp_path_factory.getbasetemp() / name
    path.write_text(
        render_sheet(
            Sheet("a", path, {"events": [Annotation(start=s, end=e, label=x) for s, e, x in events]}), path
        ),
        "utf-8",
    )
    assert sorted((span.start, span.end, span.label) for span in read_sheet(path).tiers["events"]) == events


@pytest.mark.parametrize(
    ("name", "layout", "encoding"),
    [
        ("a.eaf", None, "utf-8"),
        ("a.TextGrid", "long_textgrid", "utf-16"),
        ("a.TextGrid", "long_textgrid", "latin-1"),
        ("a.textgrid", "short_textgrid", "utf-8-sig"),
    ],
)
def test_a_sound_file_passes_and_builds(annotate, farm, tmp_path, name, layout, encoding):
    tiers = {"Sub-activities" if tier == "steps" else tier.title(): rows for tier, rows in GOOD.items()}
    path = save(tmp_path / name, tiers | {"my notes": [(0, 1, "windy")]}, layout=layout)
    path.write_text(path.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    checked = annotate("check", path)
    assert (checked.exit_code, checked.stdout) == (0, "0 faults in 1 recording\n")
    annotate("build", path, "-o", tmp_path / "set")
    (activity,) = read_split(tmp_path / "set" / "train")
    assert activity.caption == "Cows are fed. Then the hens, café-style."
    assert [[event.label for event in step.events] for step in activity.subactivities] == [["cow"], ["hen"]]
    assert [event.label for event in events_of([activity])] == ["cow", "dog", "hen"]
    assert annotate("check", tmp_path / "set").exit_code == 0


@pytest.mark.parametrize("name", ["a.eaf", "a.TextGrid"])
@pytest.mark.parametrize(
    ("change", "words", "fatal"),
    [
        ({"steps": [(30, 40, "FeedHnes")]}, ["0:30.0", "did you mean 'FeedHens'?"], True),
        ({"activities": [(0, 60, "?")]}, ["activity has no label", "Feeding, Repairs"], True),
        ({"activities": []}, ["no activity is marked"], True),
        ({"steps": [(50, 70, "FeedHens")]}, ["0:50.0", "partly outside its activity 'Feeding'"], False),
        ({"steps": [(70, 80, "FeedHens")]}, ["1:10.0", "lies outside"], False),
        (
            {"steps 2": [(15, 25, "FeedHens")]},
            ["overlaps 'FeedCows' by 5.0 s", "end 'FeedCows' at 0:15.0"],
            False,
        ),
        ({"steps": [(0, 20, "Saw")]}, ["may not stand inside 'Feeding'", "Repairs"], False),
        ({"steps": [], "stpes": GOOD["steps"]}, ["'stpes' is not read", "rename it 'steps'"], True),
        ({"steps": [], "Schritte": GOOD["steps"]}, ["'Schritte' is not read", "rename it 'steps'"], True),
        ({"steps": [], "Anna": [(0, 9, "milking")]}, ["no step is marked", "'Anna'"], False),
        ({"events": [], "Sounds": GOOD["events"]}, ["rename it 'events'"], False),
        ({"sumaries": [(0, 20, "Fed.")]}, ["rename it 'summaries'"], False),
    ],
)
def test_each_break_is_listed_and_only_some_stop_a_build(
    annotate, farm, tmp_path, name, change, words, fatal
):
    path = save(tmp_path / name, GOOD | change)
    checked = annotate("check", path)
    fault, total = checked.stdout.splitlines()
    assert (checked.exit_code, total) == (1, "1 fault in 1 recording")
    assert [word for word in words if word not in fault] == []
    if fatal:
        with pytest.raises(EarwitnessError, match="not written"):
            annotate("build", path, "-o", tmp_path / "set")
        assert not (tmp_path / "set").exists()
    else:
        assert fault in annotate("build", path, "-o", tmp_path / "set").stderr
        (activity,) = read_split(tmp_path / "set" / "train")
        steps = sorted((GOOD | change)["steps"] + change.get("steps 2", []))
        assert [(step.start, step.end, step.label) for step in activity.subactivities] == steps


@pytest.mark.parametrize(
    ("step", "event", "words"),
    [
        ({"sub_class": "WashScrubb"}, {}, "did you mean 'WashScrub'?"),
        ({"sub_class": "CutChop"}, {}, "has the id 8, which is WashScrub"),
        ({}, {"ev_class_id": 44}, "the id 44 names none"),
        ({}, {"start_time": 15, "end_time": 16}, "event 'water' lies outside its step"),
        ({}, {"start_time": 3}, "ends before it starts"),
    ],
)
def test_breaks_in_multiact_s_json(annotate, tmp_path, step, event, words):
    event = {"ev_class_id": 5, "start_time": 1, "end_time": 2} | event
    step = {
        "sub_class": "WashScrub",
        "sub_class_id": 8,
        "start_time": 0,
        "end_time": 9,
        "events": [event],
    } | step
    activity = {"video_id": "v", "act_class": "Cook", "act_class_id": 1, "start_time": 0, "end_time": 20}
    (tmp_path / "mine.json").write_text(json.dumps({"v_0": activity | {"subactivities": [step]}}))
    checked = annotate("check", tmp_path / "mine.json")
    assert checked.exit_code == 1
    assert words in checked.stdout


@pytest.mark.parametrize("name", ["bad.eaf", "bad.TextGrid", "bad.json", "bad.wav"])
@pytest.mark.parametrize("kept_share", [0, 0.6])
def test_a_damaged_file_gets_one_line_and_the_rest_are_checked(annotate, farm, tmp_path, name, kept_share):
    whole = save(tmp_path / name, GOOD).read_bytes()
    (tmp_path / name).write_bytes(whole[: round(len(whole) * kept_share)])
    checked = annotate("check", tmp_path / name, save(tmp_path / "good.eaf", GOOD))
    assert (checked.exit_code, checked.stdout) == (1, "0 faults in 1 recording\n")
    assert len(checked.stderr.splitlines()) == 1
    assert name in checked.stderr


def test_a_newer_file_is_refused(tmp_path):
    path = tmp_path / "a.eaf"
    path.write_text(render_sheet(Sheet("a", path), path))
    path.write_text(path.read_text().replace('"format_version":1', '"format_version":2'))
    with pytest.raises(EarwitnessError, match="newer earwitness"):
        read_sheet(path)


def test_splits_share_no_recording_and_training_keeps_every_label(annotate, farm, tmp_path):
    for number in range(7):
        save(tmp_path / f"r{number}.eaf", GOOD)
    save(tmp_path / "rare.eaf", {"activities": [(0, 9, "Repairs")], "steps": [(0, 9, "Saw")]})
    held_out = set()
    for seed in range(4):
        files = tmp_path.glob("*.eaf")
        annotate("build", *files, "-o", tmp_path / "set", "--held-out", 0.25, "--seed", seed)
        train, validation, evaluation = (
            {a.recording for a in read_split(tmp_path / "set" / s)} for s in SPLITS
        )
        assert (len(train), len(validation), len(evaluation), len(train | validation | evaluation)) == (
            4,
            2,
            2,
            8,
        )
        assert "rare" in train
        held_out.add(frozenset(evaluation))
    assert len(held_out) > 1


def test_one_name_is_two_recordings_only_in_two_folders(annotate, farm, tmp_path):
    files = [save(tmp_path / f"{day}.eaf", GOOD, f"file:///field/{day}/ZOOM1.wav") for day in ("mon", "tue")]
    annotate("build", *files, "-o", tmp_path / "set", "--held-out", 0)
    assert [one.recording for one in read_split(tmp_path / "set" / "train")] == ["mon_ZOOM1", "tue_ZOOM1"]
    with pytest.raises(EarwitnessError, match="the same recording"):
        annotate(
            "build",
            save(tmp_path / "a.eaf", GOOD),
            save(tmp_path / "a.TextGrid", GOOD),
            "-o",
            tmp_path / "set",
        )


@pytest.mark.parametrize("name", ["draft.eaf", "draft.TextGrid"])
def test_a_first_draft_proposes_steps_through_a_steady_sound(annotate, farm, heard, tmp_path, name):
    farm.write_text(farm.read_text().replace('"In the cowshed."', '"In the cowshed.", heard_as = "cow"'))
    events = [("fan", 0, 60), ("cow", 0, 9), ("cow", 11, 20), ("sawing", 20, 60), ("drill", 120, 140)]
    annotate("draft", heard(events, 150), "-o", tmp_path / name)
    sheet = read_sheet(tmp_path / name)
    steps = sheet.tiers["subactivities"]
    assert [step.label for step in steps] == ["FeedCows", "?", "?"]
    assert [time for s in steps for time in (s.start, s.end)] == pytest.approx(
        [0, 20, 20, 60, 120, 140], abs=2
    )
    assert [activity.label for activity in sheet.tiers["activities"]] == ["Feeding", "?"]
    assert "drill" in sheet.tiers["summary_en"][1].label
    assert (sheet.recording, len(sheet.tiers["events"])) == ("barn", 5)
    assert sheet.provenance.startswith("Model-labelled")


def test_a_draft_replaces_only_an_unedited_draft_of_the_same_recording(annotate, farm, heard, tmp_path):
    draft, source = tmp_path / "barn.TextGrid", heard([("cow", 1, 2)], 5)
    annotate("draft", source, "-o", draft)
    annotate("draft", heard([("hen", 1, 2)], 5), "-o", draft)
    (other := tmp_path / "other.json").write_text(source.read_text().replace("hen", "dog"))
    with pytest.raises(EarwitnessError, match="another recording"):
        annotate("draft", other, "-o", draft)
    draft.write_text(draft.read_text().replace('"hen"', '"duck"'))
    with pytest.raises(EarwitnessError, match="edited"):
        annotate("draft", source, "-o", draft)
    assert read_sheet(draft).tiers["events"][0].label == "duck"
    annotate("draft", source, "-o", draft, "--force")
    assert read_sheet(draft).tiers["events"][0].label == "hen"


def test_a_draft_never_replaces_corrections_unasked(annotate, farm, heard, tmp_path):
    corrected = save(tmp_path / "barn.eaf", GOOD).read_bytes()
    with pytest.raises(EarwitnessError, match="--force"):
        annotate("draft", heard([], 5), "-o", tmp_path / "barn.eaf")
    assert (tmp_path / "barn.eaf").read_bytes() == corrected
    with pytest.raises(UsageError, match=r"\.eaf"):
        annotate("draft", heard([], 5), "-o", tmp_path / "barn.txt")


def test_a_kitchen_draft_uses_multiact_s_labels_and_sets_other_sounds_aside(annotate, heard, tmp_path):
    drafted = annotate("draft", heard([("tap running", 0, 30), ("crow", 5, 6)], 40), "-o", tmp_path / "a.eaf")
    sheet = read_sheet(tmp_path / "a.eaf")
    assert ([event.label for event in sheet.tiers["events"]], sheet.ignored) == (
        ["water"],
        {"other sounds": ["crow"]},
    )
    assert "'crow'" in drafted.stderr


def test_a_dependent_tier_in_elan_takes_its_parent_s_times(farm, tmp_path):
    document = Elan.Eaf(path := save(tmp_path / "a.eaf", GOOD))
    document.add_linguistic_type("note", "Symbolic_Association", timealignable=False)
    document.add_tier("summaries", "note", parent="activities")
    document.add_ref_annotation("summaries", "activities", 1000, "All are fed.")
    document.to_file(path)
    assert read_sheet(path).tiers["summary_en"] == [Annotation(start=0, end=60, label="All are fed.")]


REPAIRS = {"activities": [(0, 9, "Repairs")], "steps": [(0, 9, "Saw")]}


def built(dataset):
    """Each recording's sub-activities, as training reads them."""
    return {
        one.recording: [step.label for step in one.subactivities]
        for split in SPLITS
        for one in read_split(dataset / split)
    }


@pytest.mark.parametrize("tier", ["steps Anna", "Anna_Steps", "sub-activities@B"])
def test_a_tier_named_for_its_annotator_is_built(annotate, farm, tmp_path, tier):
    path = save(tmp_path / "a.eaf", {"activity (Anna)": REPAIRS["activities"], tier: REPAIRS["steps"]})
    annotate("build", path, "-o", tmp_path / "set")
    assert built(tmp_path / "set") == {"a": ["Saw"]}


def test_a_build_adds_to_a_data_set_and_keeps_its_edited_taxonomy(annotate, farm, tmp_path):
    dataset = tmp_path / "set"
    save(tmp_path / "evaluation" / "a.eaf", GOOD, "file:///field/é  a.wav")
    annotate("build", tmp_path, "-o", dataset)
    # A label at the head of the list moves every id.
    edited = farm.read_text().replace("[subactivities]", '[subactivities]\nMilk = "In the parlour."')
    (dataset / "taxonomy.toml").write_text(edited)
    second = save(tmp_path / "b.TextGrid", GOOD | {"steps": [(0, 9, "Milk")]})
    annotate("build", second, "-o", dataset)
    assert built(dataset) == {"é  a": ["FeedCows", "FeedHens"], "b": ["Milk"]}
    (first,) = read_split(dataset / "evaluation")
    assert [step.class_id for step in first.subactivities] == [1, 2]
    assert [event.label for event in events_of([first])] == ["cow", "dog", "hen"]
    assert "/field/é  a.wav" in (dataset / "audio.csv").read_text("utf-8")

    annotate("build", save(second, REPAIRS).parent, "-o", dataset)
    assert built(dataset) == {"é  a": ["FeedCows", "FeedHens"], "b": ["Saw"]}
    with pytest.raises(EarwitnessError, match=r"taxonomy\.toml: kept"):
        annotate("build", second, "-o", dataset, "--taxonomy", farm)
    assert (dataset / "taxonomy.toml").read_text() == edited
    annotate("build", second, "-o", dataset, "--taxonomy", farm, "--force")
    assert ((dataset / "taxonomy.toml").read_text(), len(built(dataset))) == (farm.read_text(), 2)


def test_a_build_keeps_a_data_set_that_was_edited_by_hand(annotate, farm, tmp_path):
    annotate("build", save(tmp_path / "a.eaf", GOOD), "-o", dataset := tmp_path / "set", "--held-out", 0)
    captions = dataset / "train" / "caption.json"
    captions.write_text(captions.read_text("utf-8").replace("Cows are", "Calves are"), "utf-8")
    command = ["build", save(tmp_path / "b.eaf", REPAIRS), "-o", dataset, "--held-out", 0]
    with pytest.raises(EarwitnessError, match="edited"):
        annotate(*command)
    assert list(built(dataset)) == ["a"]
    annotate(*command, "--force")
    assert [one.caption[:6] for one in read_split(dataset / "train")] == ["Calves", ""]


@pytest.mark.parametrize("ending", [".eaf", ".TextGrid"])
def test_a_later_build_tells_recordings_of_one_name_apart(annotate, farm, tmp_path, ending):
    dataset = tmp_path / "set"
    for day, tiers in (("mon", GOOD), ("tue", REPAIRS)):
        save(tmp_path / day / f"Z{ending}", tiers)
    annotate("build", tmp_path / "mon", "-o", dataset)
    with pytest.raises(EarwitnessError, match="may be another recording"):
        annotate("build", tmp_path / "tue", "-o", dataset)
    for day in ("mon", "tue", "mon"):
        (tmp_path / day / "Z.WAV").write_text(day)
        annotate("build", tmp_path / day, "-o", dataset)
    annotate("build", tmp_path / "mon", tmp_path / "tue", "-o", dataset)
    assert built(dataset) == {"Z": ["FeedCows", "FeedHens"], "tue_Z": ["Saw"]}
    assert (dataset / "audio.csv").read_text().split()[1:] == ["Z,../mon/Z.WAV", "tue_Z,../tue/Z.WAV"]


@pytest.mark.parametrize("format", ["eaf", "textgrid"])
def test_a_converted_data_set_builds_again_and_takes_corrections(annotate, farm, tmp_path, format):
    dataset, back = tmp_path / "set", tmp_path / "far" / "back"
    provenance = {"provenance": [(0, 9, "Model-labelled draft of Z.wav, by earwitness")]}
    for day in ("mon", "tue"):
        save(tmp_path / "notes" / f"{day}.eaf", GOOD | provenance, f"file:///field/{day}/Z.wav")
    save(tmp_path / "notes" / "shed.TextGrid", REPAIRS)
    annotate("build", tmp_path / "notes", "-o", dataset)
    annotate("convert", dataset, "-o", back, "-f", format)
    annotate("build", back, "-o", tmp_path / "again")
    assert outputs(tmp_path / "again") == outputs(dataset)

    (shed,) = back.glob("train/shed.*")
    shed.write_text(shed.read_text().replace('"Saw"', '"Drill"').replace(">Saw<", ">Drill<"))
    again = annotate("convert", dataset, "-o", back, "-f", format)
    assert (again.exit_code, len(again.stdout.splitlines()), again.stderr.count("edited")) == (1, 2, 1)
    annotate("build", shed, "-o", dataset)
    assert built(dataset) == built(tmp_path / "again") | {"shed": ["Drill"]}


def test_an_input_is_not_replaced_even_by_force(annotate, farm, tmp_path):
    before = (path := save(tmp_path / "a.eaf", GOOD)).read_bytes()
    assert annotate("convert", path, "-o", tmp_path, "--force").exit_code == 1
    assert path.read_bytes() == before


def test_a_build_counts_times_from_the_start_of_the_audio(annotate, farm, tmp_path):
    path = save(tmp_path / "a.eaf", REPAIRS, "file:///a.wav")
    path.write_text(path.read_text().replace("<MEDIA_DESCRIPTOR", '<MEDIA_DESCRIPTOR TIME_ORIGIN="2000"'))
    annotate("build", path, "-o", tmp_path / "set")
    assert [(one.start, one.end) for one in read_split(tmp_path / "set" / "train")] == [(2, 11)]


@pytest.mark.parametrize("inner", ["", "multiact", "dataset/epic-kitchen/annotation"])
def test_the_splits_are_found_where_multiact_keeps_them(annotate, farm, tmp_path, inner):
    annotate("build", save(tmp_path / "a.eaf", REPAIRS), "-o", tmp_path / "data" / inner)
    assert built(find_dataset(tmp_path / "data")) == {"a": ["Saw"]}
