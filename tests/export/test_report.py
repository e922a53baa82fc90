"""The report and the index, used in a real browser."""

from pathlib import Path

import pytest

import earwitness
from earwitness.export import render
from earwitness.io.text import clock
from earwitness.ontology.classes import table_classes
from earwitness.ontology.words import SoundWords
from earwitness.timeline import UNIDENTIFIED, Chapter, Episode, Event, Slate, Timeline, Utterance
from earwitness.web import sound
from earwitness.web.pages import render_index, render_notebook
from tests.commands import run
from tests.export.browser import pixel, point


def until(page, condition):
    page.wait_for_function(f"audio => {condition}", arg=page.query_selector("audio"))


def captions(page):
    return page.locator(".told.captions :is(span, i):visible").all_inner_texts()


def lanes(page):
    return page.locator("#sound-names span").all_inner_texts()


def test_a_sentence_plays_its_stretch_and_lights_its_events(page, visit, yard, audio):
    visit(yard, audio)
    audio.unlink()
    page.reload()
    page.get_by_text("A toilet flushes.").click()
    assert page.locator("#chips .chip").all_inner_texts() == ["toilet flush 0:15.0"]
    dog, flush = pixel(page, "lanes", 5.5 / 20, 1.5 / 4), pixel(page, "lanes", 16.7 / 20, 3.5 / 4)
    assert 0 < dog[3] < 128 and flush[3] == 255
    until(page, "audio.paused && audio.played.length")
    played = page.evaluate(
        "(audio => [audio.played.start(0), audio.currentTime])(document.querySelector('audio'))"
    )
    assert played[0] == pytest.approx(14.87, abs=0.05) and 17 <= played[1] < 19


def test_long_audio_is_linked_and_can_be_found_again(page, visit, yard, audio, monkeypatch):
    monkeypatch.setattr(sound, "LONGEST_EMBEDDED_SECONDS", 10)
    assert "data:audio" not in visit(yard, audio).read_text(encoding="utf-8")
    until(page, "audio.duration == 20")
    moved = audio.rename(audio.with_name("moved.wav"))
    page.reload()
    page.get_by_label("Choose the recording").wait_for()
    page.get_by_label("Choose the recording").set_input_files(moved)
    until(page, "audio.duration == 20")


def test_an_excerpt_is_drawn_and_played_at_the_times_of_its_file(page, visit, audio):
    beep = Event(label="beep", start=4, end=6)
    visit(Timeline(source="a.wav", start=3, duration=7, events=[beep]), audio)
    until(page, "document.getElementById('spectrogram').getContext('2d').getImageData(9, 9, 1, 1).data[3]")
    box, tick = page.locator("#spectrogram").bounding_box(), page.get_by_text("2 kHz").bounding_box()
    pitch = (tick["y"] + tick["height"] / 2 - box["y"]) / box["height"]
    places = [(seconds - 3) / 4 for seconds in (3.9, 4.1, 5.9, 6.1)]
    assert [pixel(page, "spectrogram", x, pitch)[0] > 128 for x in places] == [False, True, True, False]
    assert pixel(page, "spectrogram", 0.5, pitch + 0.1)[0] < 60
    assert [pixel(page, "lanes", x, 0.25)[3] == 255 for x in places] == [False, True, True, False]
    page.keyboard.press(".")
    until(page, "audio.paused && audio.played.length")
    assert page.eval_on_selector("audio", "audio => audio.played.start(0)") == pytest.approx(0.87, abs=0.05)
    assert page.inner_text("#now") == "0:06.0 / 0:07"


def test_filters_hide_events_and_the_sentences_that_rest_on_them(page, visit, yard):
    visit(yard)
    page.locator("#confidence").fill("90")
    assert captions(page) == ["dog, man speaking"]
    assert lanes(page) == ["dog", "man speaking"]
    assert page.inner_text("#totals") == "2 of 4 events · 2 sounds"
    assert page.inner_text("#summary") == "Shown: dog, man speaking."
    page.locator(".told.captions").first.click()
    assert page.locator("#chips .chip").all_inner_texts() == ["dog 0:02.0", "man speaking 0:09.0"]
    page.locator("#confidence").fill("0")
    assert (captions(page)[0], page.inner_text("#summary")) == (yard.captions[0].text, yard.summary)
    page.get_by_title("Show only toilet flush").click()
    assert captions(page) == ["A toilet flushes."]
    page.keyboard.press("/")
    page.keyboard.type("DOG, rain")
    assert lanes(page) == ["rain", "dog"]


def test_filters_leave_only_what_is_true_and_in_sight(page, visit):
    sounds = {"siren": 0.747, "café door": 0.9, "厨房水声": 0.9, "doorbell": 0.5}
    events = [
        Event(label=label, start=900 + 9 * at, end=902 + 9 * at, confidence=sure)
        for at, (label, sure) in enumerate(sounds.items())
    ]
    episodes = [Episode(start=900, end=930, text="A siren, and so on.", events=[0, 1, 2, 3])]
    told = {"chapters": [Chapter(start=0, end=1500, text="Mostly quiet.")], "episodes": episodes}
    speech = [Utterance(start=5, end=6, text="Who is it?")]
    visit(Timeline(source="a.wav", duration=1500, events=events, transcript=speech, **told))
    assert page.locator(".told span").all_inner_texts() == [
        "A siren, and so on.",
        "Who is it?",
        "Mostly quiet.",
    ]
    for typed, label in {
        "sir": "siren",
        "cafe": "café door",
        "厨房": "厨房水声",
        "doorbell": "doorbell",
    }.items():
        page.fill("#find", typed)
        assert lanes(page) == [label]
    [row] = page.locator(".told:visible").all()
    row.click()
    assert page.inner_text("#now").startswith("15:26.9")
    page.fill("#find", "owl")
    assert page.inner_text("#summary") == "No sound in this recording is called “owl”."
    page.fill("#find", "")
    page.get_by_title("Show only doorbell").click()
    page.locator("#confidence").fill("75")
    assert page.inner_text("#totals").startswith("0 of 4") and lanes(page) == list(sounds)


def test_keys_and_mouse_reach_the_events_at_any_zoom(page, visit, yard):
    visit(yard)
    for key in "..z":
        page.keyboard.press(key)
    assert page.inner_text("#status") == "dog · 0:02.0 to 0:06.1 · 97%"
    assert [pixel(page, "lanes", x, 1.5 / 4)[3] for x in (0.03, 0.3, 0.85)] == [0, 255, 255]
    page.keyboard.press("0")
    page.mouse.click(*point(page, "lanes", 11 / 20, 2.5 / 4))
    assert page.inner_text("#status").startswith("man speaking")
    page.keyboard.press("n")
    assert page.inner_text("[aria-current] span") == "A toilet flushes."


def test_it_follows_the_system_theme_until_told_otherwise(page, visit, silent):
    def brightness():
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0])

    page.emulate_media(color_scheme="dark")
    visit(silent)
    assert page.inner_text("#summary") == "Nothing was heard."
    assert brightness() < 50
    page.get_by_title("Light or dark").click()
    assert brightness() > 200


def test_the_index_leads_to_reports_and_users_text_stays_text(page, tmp_path, yard, awkward):
    pages = [(tmp_path / "a: b#?" / f"{each.source}.html", each) for each in (yard, awkward)]
    for path, timeline in pages:
        path.parent.mkdir(exist_ok=True)
        path.write_text(render(timeline, "html"), encoding="utf-8")
    index = render_index(((path.relative_to(tmp_path), each) for path, each in pages), "<img src=x>")
    (tmp_path / "index.html").write_text(index, encoding="utf-8")
    page.goto((tmp_path / "index.html").as_uri())
    assert page.locator("img").count() == 0
    page.fill("#find", "TÜRKLINGEL")
    page.get_by_role("link").click()
    page.locator(".told.captions").first.click()
    assert page.inner_text("h1") == awkward.source
    assert set(page.locator("#sound-names span").all_inner_texts()) == {e.label for e in awkward.events}
    assert page.locator("img").count() == 0


def test_ten_hours_zoom_in_to_the_sentence_chosen(page, visit, ten_hours):
    visit(ten_hours)
    page.locator(".told.captions").last.click()
    assert page.inner_text("#status").endswith("9:59:51.0 to 10:00:00.0")
    top_lane = page.locator("#sound-names span").first.inner_text()
    event = next(event for event in ten_hours.events[-5:] if event.label == top_lane)
    height = page.locator("#lanes").bounding_box()["height"]
    assert pixel(page, "lanes", ((event.start + event.end) / 2 - 35940) / 60, 7 / height)[3] == 255


def of_sounds(*labels):
    events = [Event(label=label, start=at, end=at + 1) for at, label in enumerate(labels)]
    return Timeline(source="a.wav", duration=9, events=events, summary="A sound, then it is truncated.")


def test_filters_take_the_words_of_find_and_outlast_going_back(page, tmp_path):
    folder = {
        "one": ["woman speaking", "train"],
        "two": ["man speaking", "rain"],
        "SMA0601": ["bird", "crow"],
    }
    for name, labels in folder.items():
        (tmp_path / f"{name}.html").write_text(
            render(of_sounds(*labels), "html", index=Path("index.html")), encoding="utf-8"
        )
    index = render_index(
        [(Path(f"{name}.html"), of_sounds(*labels)) for name, labels in folder.items()], "out"
    )
    (tmp_path / "index.html").write_text(index, encoding="utf-8")
    page.goto((tmp_path / "index.html").as_uri())
    for typed, names in {
        "man speaking": ["two"],
        "Rain": ["two"],
        "hen": [],
        "cat": [],
        "spea": ["one", "two"],
        "sound of rain": ["two"],
        "rain then man": ["two"],
        "voice": ["one", "two"],
        "a voice and trains": ["one"],
        "rain or a train": ["one", "two"],
        "0601": ["SMA0601"],
        "birds": ["SMA0601"],
    }.items():
        page.fill("#find", typed)
        assert page.locator("main a:visible b").all_inner_texts() == names, typed
    assert page.locator(".matched:visible").all_inner_texts() == ["bird", "crow"]
    page.get_by_role("link").click()
    assert page.inner_text("#status").startswith("bird")
    for typed, names in {"row": [], "birds": ["bird", "crow"], "cawing": ["crow"]}.items():
        page.fill("#find", typed)
        assert lanes(page) == names, typed
    page.locator("#confidence").fill("50")
    page.go_back()
    page.wait_for_function("() => document.querySelectorAll('main a:not([hidden])').length == 1")
    assert page.input_value("#find") == "birds"
    page.go_forward()
    page.get_by_text("≥ 50%").wait_for()
    assert lanes(page) == ["crow"]
    page.get_by_role("link", name="All recordings").click()
    assert page.locator("main a:visible b").all_inner_texts() == ["SMA0601"]


def test_pages_hold_no_control_characters_and_the_index_counts_as_people_do():
    timeline = of_sounds("a\x1b[31mb").model_copy(update={"summary": "a\x1b[31mb"})
    index = render_index([(Path(f"take{number}.html"), timeline) for number in (10, 2)], "out")
    assert "\x1b" not in index + render(timeline, "html") + render_notebook(timeline)
    assert index.index("take2") < index.index("take10")


def test_the_index_finds_by_a_word_what_find_does(page, tmp_path):
    known = table_classes()[:: len(table_classes()) // 60]
    labels = [each.label for each in known] + ["dog", "bird", "crow", "car passing by", "my kettle"]
    index = render_index([(Path(f"{at}.html"), of_sounds(label)) for at, label in enumerate(labels)], "out")
    (tmp_path / "index.html").write_text(index, encoding="utf-8")
    page.goto((tmp_path / "index.html").as_uri())
    typed = [*labels, "dogs", "barked", "a dog barks", "animals", "car", "kettle", "music", "water"]
    shown = page.evaluate(
        """typed => typed.map(text => {
            Object.assign(document.getElementById("find"), {value: text}).oninput();
            return [...document.querySelectorAll("main a:not([hidden]) .chip")].map(chip => chip.textContent);
        })""",
        typed,
    )
    words = SoundWords(labels=labels)
    assert dict(zip(typed, shown, strict=True)) == {
        text: [label for label in labels if label in words.covered(text)] for text in typed
    }


def test_the_clock_and_the_slate_stand_beside_the_offsets(page, visit, yard, tmp_path):
    hum = Event(label=UNIDENTIFIED, start=5, end=6, channels=[2, 1], description="a low, steady noise")
    slate = Slate(scene="12A", take="3", notes="<b>plane</b>", tracks={1: "Boom", 2: "Lav"})
    clocks = {"recorded_at": "2026-06-01T23:59:58+02:00", "timecode": "23:59:58:00", "frame_rate": 25}
    take = yard.model_copy(update={"events": [hum], "captions": yard.captions[1:], "slate": slate} | clocks)
    take = take.model_copy(update={"captions": [take.captions[0].model_copy(update={"events": [0]})]})
    visit(take)
    report = page.inner_text("body")
    page.keyboard.press(".")
    assert page.inner_text("#status") == (
        "unidentified sound: a low, steady noise · 0:05.0 to 0:06.0 · 2026-06-02 00:00:03 · channel 2 Lav"
    )
    assert page.inner_text(".told time").split("\n") == ["00:00:13", "Tue 2 Jun"]
    (tmp_path / "index.html").write_text(render_index([(Path("a.html"), take)], "out"), encoding="utf-8")
    page.goto((tmp_path / "index.html").as_uri())
    page.fill("#find", "12a")
    for fact in ("2026-06-01 23:59:58 UTC+02:00", "23:59:58:00", "12A", "Boom", "<b>plane</b>"):
        assert fact in report and fact in page.inner_text("main")


def test_on_a_phone_a_tap_moves_nothing_and_what_it_lights_is_in_sight(phone, tmp_path, ten_hours):
    names = {"traffic": "emergency vehicle siren"}
    events = [
        each.model_copy(update={"label": names.get(each.label, each.label)})
        for each in ten_hours.events[:200]
    ]
    cut = {"events": events, "captions": ten_hours.captions[:40], "duration": 360}
    timeline = ten_hours.model_copy(update=cut | {"chapters": [], "activities": [], "subactivities": []})
    (tmp_path / "a.html").write_text(render(timeline, "html"), encoding="utf-8")
    phone.goto((tmp_path / "a.html").as_uri())
    assert phone.evaluate("document.documentElement.scrollWidth") == 390
    assert phone.locator("#sound-names span").evaluate_all(
        "names => names.every(name => name.scrollHeight <= name.clientHeight + 2)"
    )
    event = max(events, key=lambda each: each.seconds)
    row, rows = lanes(phone).index(event.label), phone.locator("#lanes").bounding_box()["height"] / 28
    phone.touchscreen.tap(*point(phone, "lanes", (event.start + event.end) / 2 / 360, (row + 0.5) / rows))
    assert phone.inner_text("#status").startswith(f"{event.label} · {clock(event.start, tenths=True)}")
    assert phone.evaluate("scrollY") == 0

    phone.evaluate("scrollTo(0, 1000)")
    under_finger = "document.elementFromPoint(200, 600).closest('.told').innerText"
    sentence = phone.evaluate(under_finger)
    phone.touchscreen.tap(200, 600)
    assert phone.inner_text(".told[aria-current]") == sentence == phone.evaluate(under_finger)
    box, lit = phone.locator("#lanes").bounding_box(), phone.locator("#chips .chip").all_inner_texts()
    assert 0 < box["y"] < box["y"] + box["height"] < 600
    assert {chip.rpartition(" ")[0] for chip in lit} <= set(lanes(phone)[: round(rows)]) and lit
    order = lanes(phone)
    phone.locator("#sound-names button").first.tap()
    assert lanes(phone) == order

    days = [earwitness.describe(events=events[:9], recorded_at=f"2026-06-01T{hour}:00") for hour in (19, 23)]
    for number, day in enumerate(days):
        day.save(tmp_path / f"{number}.json")
    (tmp_path / "tally.html").write_text(run("tally", tmp_path, "-f", "html").stdout, encoding="utf-8")
    phone.goto((tmp_path / "tally.html").as_uri())
    assert phone.evaluate("document.documentElement.scrollWidth") == 390
    last = phone.locator(".plot .heard").last.bounding_box()
    assert last["x"] + last["width"] < 390 and "Not recorded: 2026-06-01 20:00 to" in phone.inner_text("main")
