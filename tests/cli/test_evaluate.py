import csv
import json
import sys

import pytest
from typer.testing import CliRunner

from earwitness.cli.evaluate import app
from earwitness.errors import EarwitnessError
from earwitness.formats import multiact
from earwitness.timeline import Activity, Caption, Subactivity, Timeline


@pytest.fixture
def evaluate(tmp_path):
    """Run a command on two files, each given by its path or its text."""

    def run(command, reference, estimate, *flags, format="json"):
        arguments = [command, "--format", format, *map(str, flags)]
        for name, content in (("reference", reference), ("estimate", estimate)):
            if isinstance(content, str):
                (tmp_path / f"{name}.csv").write_text(content, encoding="utf-8")
                content = tmp_path / f"{name}.csv"
            arguments += [f"--{name}", str(content)]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        return json.loads(result.stdout) if format == "json" else result.stdout, result.stderr

    return run


def save(folder, timeline):
    folder.mkdir(exist_ok=True)
    (folder / f"{timeline.source}.json").write_text(timeline.model_dump_json(), encoding="utf-8")
    return folder


CLOTHO = (
    "file_name,caption_1,caption_2\n"
    'a.wav,"A dog barks, then a man speaks.",A dog is barking.\nb.wav,Rain falls on a roof.,It rains hard.\n'
)


def test_a_submission_scores_as_published_against_audiocaps(cli, data, reference, tmp_path):
    conette = json.loads((reference / "conette_audiocaps_test.json").read_text(encoding="utf-8"))
    with (tmp_path / "conette.csv").open("w", encoding="utf-8", newline="") as table:
        rows = [(item["id"], item["candidate"]) for item in conette["items"]]
        csv.writer(table).writerows([("file_name", "caption_predicted"), *rows])
    files = "--reference", data / "audiocaps" / "test.csv", "--estimate", tmp_path / "conette.csv"
    result = cli("evaluate", "captions", *files, "--format", "json", "--quick")
    scores = json.loads(result.stdout)
    for name in ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "cider_d"):
        assert scores[name] == pytest.approx(conette["scores"][name], abs=0.002)
    assert "lacks 63 of 975" in result.stderr


def test_swapped_sounds_keep_their_temporal_scores_and_fail_the_order(evaluate):
    right, swapped = (
        evaluate(
            "captions", CLOTHO, f"file_name,caption_predicted\nb.wav,rain falls\na.wav,{caption}\n", "--quick"
        )[0]
        for caption in ("a dog barks then a man speaks", "a man speaks then a dog barks")
    )
    assert right["f1_temp"] == swapped["f1_temp"] == 1
    assert (right["order_f1"], swapped["order_f1"]) == (1, 0)


def test_without_the_extra_each_scorer_is_unavailable_with_the_reason(evaluate, monkeypatch):
    for module in ("pycocoevalcap.meteor.meteor", "pycocoevalcap.spice", "sentence_transformers"):
        monkeypatch.setitem(sys.modules, module, None)
    text, _ = evaluate(
        "captions", CLOTHO, "file_name,caption_predicted\na.wav,a dog\nb.wav,\n", format="text"
    )
    assert text.count("pip install '.[metrics]'") == 3
    assert '(always "sequential": 50.0)' in text


def test_timelines_are_joined_into_one_caption_and_judged_by_timestamps(evaluate, tmp_path):
    texts = ["A man speaks.", "Then a dog barks."]
    captions = [Caption(start=i, end=i + 1, text=text, tag=0) for i, text in enumerate(texts)]
    folder = save(tmp_path / "out", Timeline(source="a.wav", duration=5, captions=captions))
    (tmp_path / "true.tsv").write_text("a.wav\t0\t1\tSpeech\na.wav\t2\t3\tDog\n")
    scores, notes = evaluate("captions", CLOTHO, folder, "--quick", "--events", tmp_path / "true.tsv")
    assert (scores["clips"], scores["order_f1"]) == (1, 1)
    assert "'b.wav': not scored" in notes


@pytest.mark.parametrize(
    ("estimate", "cause"),
    [
        (
            "file_name,caption_predicted\nz.wav,a dog\n",
            "no name matches the reference's: 'z.wav' against 'a.wav'",
        ),
        ("file_name,caption_predicted\n", "nothing in it"),
        (CLOTHO, "'a.wav' has 2 captions"),
    ],
)
def test_an_estimate_that_cannot_be_scored_is_refused(evaluate, estimate, cause):
    with pytest.raises(EarwitnessError, match=rf"estimate\.csv: .*{cause}"):
        evaluate("captions", CLOTHO, estimate, "--quick")


EVENTS = "filename,onset,offset,event_label\nx/a.wav,0,2,Car_horn\nx/a.wav,5,7,Dog\nx/b.wav,1,2,Dog\n"


def test_events_of_a_missing_recording_are_misses(evaluate):
    scores, notes = evaluate("events", EVENTS, "a.flac\t0.1\t2.1\tcar horn\na.flac\t5.5\t7\tdog\n", "--quick")
    assert (scores["event_precision"], scores["event_recall"]) == pytest.approx((1 / 2, 1 / 3))
    assert (scores["segment_precision"], scores["segment_recall"]) == pytest.approx((4 / 5, 4 / 5))
    assert scores["map"] == pytest.approx(0.75)
    assert "'x/b.wav': scored as having no events" in notes


def test_d_prime_comes_from_frame_scores_where_given(evaluate, tmp_path):
    (tmp_path / "a.wav.scores.tsv").write_text(
        "onset\toffset\tcat\tdog\n0\t1\t0\t0.9\n1\t2\t0\t0.3\n2\t3\t0\t0.5\n3\t4\t0\t0.1\n"
    )
    table = "a.wav\t0\t2\tDog\n"
    scores, _ = evaluate("events", table, table, "--scores", tmp_path, "--quick")
    assert scores["d_prime"] == pytest.approx(0.9539, abs=1e-4)  # Three of four pairs are ranked rightly.


def test_times_in_samples_are_refused(evaluate):
    with pytest.raises(EarwitnessError, match="in seconds"):
        evaluate("events", "a.wav\t0\t960000000\tdog\n", "a.wav\t0\t1\tdog\n", "--quick")


def test_classes_from_scores_or_from_labels(evaluate):
    truth = "filename,label\na,dog\nb,cat\nc,dog\nd,dog\n"
    scored, _ = evaluate("classes", truth, "filename,Cat,Dog\na,.1,.9\nb,.8,.2\nc,.6,.4\nd,.3,.7\n")
    named, _ = evaluate("classes", truth, "filename,label\na,dog\nb,cat\nc,cat\nd,dog\n")
    for scores in (scored, named):
        assert (scores["top_1"], scores["mpca"], scores["top_1_constant"]) == pytest.approx(
            (0.75, 5 / 6, 0.75)
        )
    assert (scored["mauc"], named["mauc"]) == pytest.approx((1, 5 / 6))


def test_several_true_labels_get_no_top_k(evaluate):
    scores, _ = evaluate(
        "classes", "filename,label\na,dog;cat\nb,cat\nc,\n", "id,dog,cat\na,1,1\nb,0,1\nc,0,0\n"
    )
    assert scores["map"] == 1
    assert "top_1" not in scores


def test_sequences_in_cells_against_timed_steps(evaluate):
    timed = "filename,onset,offset,label\na,9,12,saw\na,0,5,saw\nb,0,1,sand\n"
    assert evaluate("sequences", "id,sequence\na,Saw Drill Saw\nb,Sand\n", timed)[0]["aer"] == 1 / 4


def test_timelines_made_from_multiact_score_perfectly_against_it(evaluate, data, tmp_path):
    split = data / "multiact" / "evaluation"
    for name, activities in multiact.by_recording(multiact.read_split(split)).items():
        steps = [Subactivity(**step.model_dump()) for a in activities for step in a.subactivities]
        whole = [Activity(**activity.model_dump()) for activity in activities]
        save(
            tmp_path / "out",
            Timeline(source=f"{name}.MP4", duration=4000, subactivities=steps, activities=whole),
        )
    assert evaluate("sequences", split, tmp_path / "out")[0]["aer"] == 0
    assert evaluate("events", split, tmp_path / "out", "--level", "subactivities", "--quick")[0]["map"] == 1
    assert evaluate("captions", split, tmp_path / "out", "--summaries", "--quick")[0]["rouge_l"] == 1


def test_an_audioset_id_is_its_class(evaluate):
    strong = "segment_id\tstart_time_seconds\tend_time_seconds\tlabel\nabcdefghijk_30000\t1\t2\t/m/0bt9lr\n"
    assert evaluate("events", strong, "Yabcdefghijk_30.wav\t1\t2\tdog\n", "--quick")[0]["event_f1"] == 1


def test_audioset_strong_names_are_our_classes(evaluate):
    strong = "a\t1\t2\tGlass shatter\na\t3\t4\tVehicle horn, car horn, honking, toot\na\t5\t6\t/m/0174k2\n"
    ours = "a\t1\t2\tglass breaking\na\t3\t4\thorn\na\t5\t6\tWashing machine\n"
    assert evaluate("events", strong, ours, "--quick")[0]["event_f1"] == 1


def test_an_empty_estimate_has_no_events_and_no_steps(evaluate):
    assert evaluate("events", EVENTS, "", "--quick")[0]["event_recall"] == 0
    assert evaluate("sequences", EVENTS, "")[0]["aer"] == 1


def test_cider_d_is_unavailable_for_one_clip(evaluate):
    scores, notes = evaluate(
        "captions", CLOTHO, "file_name,caption_predicted\na.wav,a dog barks\n", "--quick"
    )
    assert "cider_d" not in scores
    assert "CIDEr-D unavailable" in notes


def test_names_that_differ_in_their_spaces_are_two_clips(evaluate, tmp_path):
    truth = "file_name,caption_1\nwet  road.wav,Cars pass.\nwet road.wav,Rain falls.\n"
    for name, text in (("wet  road.wav", "Cars pass."), ("wet road.wav", "Rain falls.")):
        captions = [Caption(start=0, end=1, text=text, tag=0)]
        folder = save(tmp_path / "out", Timeline(source=name, duration=1, captions=captions))
    scores, _ = evaluate("captions", truth, folder, "--quick")
    assert (scores["clips"], scores["rouge_l"]) == (2, 1)


@pytest.mark.parametrize(
    "truth",
    [
        "filename\tevent_labels\na.wav\tDog,Speech\nb.wav\tCat\n",
        "a.wav\tstreet\t0\t1\tdog\na.wav\tstreet\t2\t3\tspeech\nb.wav\thome\t0\t1\tcat\n",
        "segment_id\tstart_time_seconds\tend_time_seconds\tlabel\tpresent\na\t0\t1\t/m/0bt9lr\tPRESENT\n"
        "a\t0\t1\t/m/09x0r\tPRESENT\na\t0\t1\t/m/01yrx\tNOT_PRESENT\nb\t0\t1\t/m/01yrx\tPRESENT\n",
    ],
)
def test_classes_of_desed_tut_and_audioset(evaluate, truth):
    scores, _ = evaluate("classes", truth, "filename,dog,speech,cat\na.wav,1,1,0\nb.wav,0,0,1\n")
    assert (scores["map"], scores["mauc"], scores["classes"]) == (1, 1, 3)
