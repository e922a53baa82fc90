"""Checking and correcting events in the report, in a real browser."""

import json
import random

import pytest

import earwitness
from earwitness.export import render
from earwitness.timeline import UNIDENTIFIED, Event, Timeline
from tests.export.browser import point
from tests.export.conftest import HOSTILE


def saved(page, path):
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(path)
    page.keyboard.press("Escape")
    return json.loads(path.read_bytes())


def selected(page):
    return page.inner_text("#status").split(" · ")[0]


def drag(page, canvas, start, end, y=0.5):
    page.mouse.move(*point(page, canvas, start, y))
    page.mouse.down()
    page.mouse.move(*point(page, canvas, end, y), steps=3)
    page.mouse.up()


def name(page, typed, *keys):
    page.keyboard.type(typed)
    for key in (*keys, "Enter"):
        page.keyboard.press(key)


def test_a_review_changes_the_events_and_nothing_else(page, visit, yard, audio, tmp_path):
    visit(yard, audio)
    before = json.loads(render(yard, "json"))
    assert saved(page, tmp_path / "a.json") == before
    rain, dog, man, flush = before["events"]

    page.keyboard.type(".xc")  # outside Review, these keys judge nothing
    page.keyboard.press("v")
    assert (selected(page), page.inner_text("#left")) == ("rain", "4 left")
    page.keyboard.type("xl")
    page.keyboard.type("\n")  # with nothing typed, Enter picks no label
    page.keyboard.press("Escape")
    assert selected(page) == "dog"
    page.keyboard.type("l")
    name(page, "kitten", "ArrowDown")
    assert (selected(page), page.inner_text("#left")) == ("man speaking", "2 left · not saved")
    page.keyboard.press("c")
    drag(page, "spectrogram", 17 / 20, 18 / 20)
    page.keyboard.press("m")
    drag(page, "spectrogram", 8 / 20, 7 / 20)
    name(page, HOSTILE)
    assert page.inner_text("#left") == "0 left · not saved"
    assert page.locator("img").count() == 0 and HOSTILE in page.inner_text("#sound-names")
    assert "dog" not in page.inner_text("#story") + page.inner_text("#summary")

    def near(seconds):
        return pytest.approx(seconds, abs=0.05)

    cat = dog | {"label": "cat", "audioset_id": "/m/01yrx", "confidence": 1}
    added = Event(label=HOSTILE, start=7, end=8).model_dump() | {"start": near(7), "end": near(8)}
    events = [each | {"confirmed": True} for each in (cat, added, man, flush | {"end": near(18)})]
    assert saved(page, tmp_path / "a.json") == before | {"events": events, "rejected": [rain, dog]}
    told = " ".join(caption.text for caption in earwitness.describe(tmp_path / "a.json").captions).lower()
    assert "cat" in told and "dog" not in told and "rain" not in told


def test_work_survives_a_reload_and_leaving_it_unsaved_asks(page, visit, yard, tmp_path):
    asked = []
    page.on("dialog", accept := lambda dialog: (asked.append(dialog.type), dialog.accept()))
    visit(yard)
    page.get_by_role("button", name="Review").click()
    page.keyboard.type("xc")
    for keys in ("m", "um"):
        page.keyboard.type(keys)
        drag(page, "lanes", 18 / 20, 19 / 20)
        name(page, "kettle")
    page.reload()
    assert [each["label"] for each in saved(page, tmp_path / "a.json")["events"]][-2:] == [
        "toilet flush",
        "kettle",
    ]
    page.keyboard.press("u")
    page.reload()
    assert (asked, page.inner_text("#left")) == (["beforeunload"] * 2, "2 left · not saved")
    page.keyboard.press("u")
    assert (selected(page), page.inner_text("#left")) == ("dog", "3 left · not saved")
    assert [each["label"] for each in saved(page, tmp_path / "a.json")["rejected"]] == ["rain"]
    page.reload()
    assert (len(asked), page.inner_text("#left")) == (2, "3 left")
    page.remove_listener("dialog", accept)
    visit(yard.model_copy(update={"source": "another.wav"}))
    assert page.locator("#left").text_content() == "4 left"
    page.keyboard.press("v")
    order = [page.keyboard.press(key) or selected(page) for key in "dccc"]
    assert order == ["rain", "toilet flush", "dog", "man speaking"]


def test_guesses_and_unidentified_sounds_get_names_and_a_review_can_go_on(page, visit, tmp_path):
    hum = Event(label=UNIDENTIFIED, start=1, end=2, description="a low noise", channels=[2], level_dbfs=-30)
    guess = Event(label="dog", start=3, end=4, confidence=0.1)
    visit(Timeline(source="a.wav", duration=9, events=[hum], candidates=[guess]))
    page.keyboard.type("vl")
    name(page, "pump next door")
    page.keyboard.press("c")
    saved(page, tmp_path / "a.json")
    first = Timeline.model_validate_json((tmp_path / "a.json").read_bytes())
    pump = hum.model_copy(update={"label": "pump next door", "description": "", "confirmed": True})
    assert (first.events, first.rejected) == ([pump, guess.model_copy(update={"confirmed": True})], [hum])
    visit(first)
    page.keyboard.type("v..x")
    second = saved(page, tmp_path / "a.json")
    assert [[each["label"] for each in second[kind]] for kind in ("events", "rejected")] == [
        ["pump next door"],
        [UNIDENTIFIED, "dog"],
    ]
    visit(Timeline(**second))
    page.keyboard.type("v..")
    assert page.inner_text("#status").endswith("rejected")
    page.keyboard.type("t,t")
    third = Timeline(**saved(page, tmp_path / "a.json"))
    assert (third.events, third.rejected) == ([hum, guess], [])


def test_an_edge_goes_to_the_playhead_but_not_past_the_other_edge(page, visit, audio, tmp_path):
    visit(Timeline(source="a.wav", duration=20, events=[Event(label="beep", start=5, end=5.3)]), audio)
    page.keyboard.press("v")
    page.wait_for_function(
        "() => (audio => audio.paused && audio.played.length)(document.querySelector('audio'))"
    )
    page.keyboard.press("[")
    assert page.inner_text("#left") == "1 left"
    page.mouse.click(*point(page, "spectrogram", 4 / 20, 0.5))
    page.keyboard.press("[")
    [event] = saved(page, tmp_path / "a.json")["events"]
    assert (event["start"], event["end"]) == (pytest.approx(4, abs=0.05), 5.3)


def test_no_run_of_keys_loses_an_event_and_undo_takes_all_back(page, visit, yard, tmp_path):
    visit(yard)
    chance = random.Random(0)
    page.keyboard.press("v")
    for move in chance.choices(["c", "x", "x", "u", ".", ",", "d", ".l", "t"], k=24):
        page.keyboard.type(move)
        if page.is_visible("#labels"):
            name(page, chance.choice(["dog", "rain"]))
    after = saved(page, tmp_path / "a.json")
    assert {each["end"] for each in after["events"] + after["rejected"]} == {each.end for each in yard.events}
    assert after["events"] == sorted(after["events"], key=lambda each: each["start"]) and after["rejected"]
    page.keyboard.type("u" * 24)
    assert saved(page, tmp_path / "a.json") == json.loads(render(yard, "json"))


def test_a_review_by_touch(phone, yard, audio, tmp_path):
    (tmp_path / "a.html").write_text(render(yard, "html", audio=audio), encoding="utf-8")
    phone.goto((tmp_path / "a.html").as_uri())
    for button in ("review", "reject", "relabel"):
        phone.tap(f"#{button}")
    phone.fill("#label", "cro")
    phone.get_by_role("option", name="crow", exact=True).tap()
    phone.tap("#mark")
    session = phone.context.new_cdp_session(phone)
    for kind, seconds in (("touchStart", 3), ("touchMove", 5), ("touchMove", 7), ("touchEnd", None)):
        places = [point(phone, "spectrogram", seconds / 20, 0.5)] if seconds else []
        touch = {"type": kind, "touchPoints": [{"x": x, "y": y} for x, y in places]}
        session.send("Input.dispatchTouchEvent", touch)
    name(phone, "bell")
    events = saved(phone, tmp_path / "a.json")["events"]
    found = [
        (each["label"], round(each["start"]), round(each["end"])) for each in events if each["confirmed"]
    ]
    assert found == [("crow", 2, 6), ("bell", 3, 7)]
