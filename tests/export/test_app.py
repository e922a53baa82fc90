"""The app in real browsers: its whole loop, the sound that comes out, and that no verdict is lost."""

import json
import os
import random
import shutil

import numpy as np
import pytest
import soundfile

import earwitness
from earwitness.audio.decode import load
from earwitness.timeline import Event, Timeline
from tests.app.running import App
from tests.export.browser import RATE, Chromium, firefox, heard, point
from tests.export.test_playing import BLIP_SECOND, encoded

# The browser, the width, and whether keys alone are used. Firefox goes no narrower than 500.
USERS = [("chromium", 390, False), ("firefox", 1280, True), ("chromium", 1280, True), ("firefox", 500, False)]
# Steps from event to event, to the one that starts at this second.
SELECT = """start => {
    const press = key => document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
    const selected = () => Math.round(parseFloat(new URLSearchParams(location.hash.slice(1)).get("t")));
    for (let count = 0; count < 9 && selected() !== start; count++)
        press(selected() > start || (count && isNaN(selected())) ? "," : ".");
}"""
SHOWN_AS_SAVED = "document.getElementById('left').textContent.endsWith('· saved')"


@pytest.fixture
def user(request, tmp_path):
    name, width, uses_keys = request.param
    if name == "chromium":
        page = request.getfixturevalue("phone" if width < 600 else "page")
        yield Chromium(page, uses_keys)
        return
    pytest.importorskip("marionette_driver")
    if not (binary := shutil.which("firefox-esr") or shutil.which("firefox")) or not shutil.which(
        "pulseaudio"
    ):
        pytest.skip("needs Firefox and PulseAudio")
    with firefox(binary, tmp_path, width, uses_keys) as driven:
        yield driven


@pytest.mark.parametrize(
    "user",
    USERS if os.environ.get("EARWITNESS_ALL_BROWSERS") else USERS[:2],
    indirect=True,
    ids=str,
)
def test_add_read_search_listen_correct_teach_and_describe_again(user, example, tmp_path):
    (folder := tmp_path / "nights").mkdir()
    soundfile.write(first := tmp_path / "yard_20260601_235958.wav", load(example, end=5), RATE)
    soundfile.write(later := tmp_path / "later.wav", np.pad(0.7 * load(example, end=5), (RATE, 0)), RATE)
    with App(folder) as app:
        user.open(app.address)
        user.until_text("#welcome", "Drop your recordings here")
        user.choose_files(first)
        user.until("document.querySelectorAll('.recording').length == 1")
        assert "Mon 1 Jun 2026, 23:59" in user.text(".recording")
        label = earwitness.load(folder / f"{first.name}.json").events[0].label

        user.type_into("#question-box", f"{label} before midnight")
        user.until_text("#reading", label)
        assert user.text("h1") == "1 match" and user.fits()
        assert user.loudness(lambda: user.press(".listen")) > 0.3
        user.press(".moment a")
        user.until_text("#status", label)
        assert "2026-06-01 23:59:5" in user.text("#status")

        user.press("#review", key="v")
        for _ in earwitness.load(folder / f"{first.name}.json").events:
            user.press("#relabel", key="l")
            user.type_into("#label", "<i>gate")
        user.until(SHOWN_AS_SAVED)
        user.until("document.querySelector('.told span:not([hidden])')?.textContent.includes('<i>gate')")
        assert user.fits() and len(earwitness.find("gate", folder)) == 2

        user.press("#tabs a[href=corrections]")
        user.until_text("main", f"not {label}")
        user.press("#teach")
        user.until_text("#teaching", "Learnt 4 of 4")
        user.press("#again")
        user.until("!document.querySelector('#teaching details')")
        reviewed = earwitness.load(folder / f"{first.name}.json")
        assert [(each.label, each.confirmed) for each in reviewed.events] == [("<i>gate", True)] * 2

        user.press(".moment:has(.confirmed) a")
        user.until_text("#status", f"was {label}")
        user.press("#take-back", key="t")
        user.until(SHOWN_AS_SAVED)
        assert [each.label for each in earwitness.load(folder / f"{first.name}.json").events] == [
            label,
            "<i>gate",
        ]
        user.press("#tabs a[href=counts]")
        user.until_text("#tally", "The busiest hour")
        assert user.fits()

        user.press("#brand")
        user.until_text("h1", "nights")
        user.choose_files(later)
        user.until_text(".recording:nth-child(2)", "<i>gate \u00d72")


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    """A variable-bitrate MP3, in which no browser seeks exactly, with a timeline that has a blip of 40 ms."""
    folder = tmp_path_factory.mktemp("described")
    encoded(folder / "a.mp3", "mp3", flags="+qscale", global_quality="236")
    events = [
        Event(label="beep", start=97, end=98),
        Event(label="blip", start=BLIP_SECOND, end=BLIP_SECOND + 0.04),
    ]
    earwitness.describe(folder / "a.mp3", events=events).save(folder / "a.mp3.json")
    sounds = enumerate(["dog", "cat", "rain", "dog", "knock"])
    events = [
        Event(label=label, start=3 * at, end=3 * at + 2, confidence=0.5 + at / 10) for at, label in sounds
    ]
    timeline = Timeline(source="b.wav", duration=20, events=events, models={"detector": "built-in"})
    earwitness.describe(timeline).save(folder / "b.wav.json")
    with App(folder) as running:
        running.folder = folder
        yield running


def test_a_moment_has_an_address_and_plays_its_own_sound(page, app):
    page.goto(f"{app.address}recording?name=a.mp3")
    assert heard(page, lambda: page.keyboard.press(".")) == {97: pytest.approx(1, abs=0.2)}
    assert heard(page, lambda: page.keyboard.press("."), shortest=0).get("blip", 0) >= 0.03
    address = page.url
    page.goto(f"{app.address}search?q=blip")
    assert heard(page, page.locator(".listen").click, shortest=0).get("blip", 0) >= 0.03
    page.goto(address)
    assert page.inner_text("#status").startswith("blip · 2:07.5")


def test_random_verdicts_undos_and_reloads_lose_nothing(page, app):
    """A model of what each key means is kept beside the page, and the file must always agree with it."""
    path, chance = app.folder / "b.wav.json", random.Random(0)
    originals = {event.start: event.label for event in earwitness.load(path).events}
    model, history = dict.fromkeys(originals), []  # by start: None, "rejected", or the confirmed label

    def saved():
        timeline = json.loads(path.read_bytes())
        found = {each["start"]: "rejected" for each in timeline["rejected"]}
        return found | {round(e["start"]): e["label"] if e["confirmed"] else None for e in timeline["events"]}

    page.goto(f"{app.address}recording?name=b.wav")
    page.keyboard.press("v")
    for move in [*"mum@", *chance.choices("ccxxllttuum@", k=36), "@"]:
        before, start = dict(model), chance.choice(list(model))
        if move == "@":
            page.wait_for_function("() => !document.getElementById('left').textContent.includes('saving')")
            assert saved() == model
            page.reload()
            page.keyboard.press("v")
            history.clear()
        elif move == "u":
            page.keyboard.press("u")
            model = history.pop() if history else model
        elif move == "m" and 17 not in model:
            page.keyboard.type("0m")
            page.mouse.move(*point(page, "spectrogram", 17 / 20, 0.5))
            page.mouse.down()
            page.mouse.move(*point(page, "spectrogram", 19 / 20, 0.5))
            page.mouse.up()
            page.keyboard.type("owl\n")
            model[17] = "owl"
        elif move != "m" and (move != "t" or model[start]):
            page.evaluate(SELECT, start)
            page.keyboard.type("lfox\n" if move == "l" else move)
            label = originals.get(start) if model[start] in (None, "rejected") else model[start]
            model[start] = {"c": label, "x": "rejected", "l": "fox", "t": None}[move]
            if start not in originals and move in "xt":
                del model[start]
        else:
            continue
        history += [before] * (move not in "@u")
    assert any(model.values())
