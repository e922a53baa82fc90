"""The paper's experiment at a size for two cores, where the audio of AudioCaps is not to be had.

AudioGrounding has people's captions of AudioCaps clips, and their timestamps for each phrase. A scene
puts other recordings of those sounds at those times. So the words, and how loosely they follow the
times, are real; the audio is rendered. Generated clips are captioned by their prompts.
"""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path
from random import Random

import numpy as np

from earwitness.audio import mixing
from earwitness.audio.decode import load
from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.errors import EarwitnessError
from earwitness.formats.label_tables import GroundedCaption, read_captions, read_grounding
from earwitness.io.tables import label_key
from earwitness.networks import features
from earwitness.networks.features import Sound
from earwitness.ontology.classes import ancestors
from earwitness.papers.xie2023.models import BuiltInSed
from earwitness.papers.xie2023.temporal_captioner import VARIANTS
from earwitness.papers.xie2023.training.captioner_recipe import Captioned, Recipe, TrainingData
from earwitness.papers.xie2023.training.study import Study, Trial, train_variants
from earwitness.timeline import Event
from earwitness.training import loop
from earwitness.training.clips import Clip, WildClip, read_clips, read_wild
from earwitness.training.detector.corpus import read_generated
from earwitness.training.narrator.corpus import labels_in
from earwitness.training.recordings import SEGMENT_SECONDS, file_sound
from earwitness.training.reporting import with_progress
from earwitness.training.synthesis import Placement, render

MOST_CLIPS_PER_SOUND = 40
RENDERINGS = 2  # of each caption for the test, with other recordings
_SHORTEST_EVENT_SECONDS = 0.08

Script = list[tuple[Clip, list[Event]]]


def compare(
    data: Path, scene_count: int | None, seeds: int, recipe: Recipe, cache_folder: Path, folder: Path
) -> Study:
    """Train the four captioners from each seed, on the same audio. Several seeds get a subfolder each."""
    loop.start(recipe.seed, recipe.device)
    wild, extractor = read_wild(data), features.score_extractor()
    generated, maker = read_generated(data, wild), _SceneMaker(data, wild, cache_folder, recipe.seed)

    def recorded(split: str, set_name: str | None = None) -> list[Captioned]:
        return [
            Captioned(clip.path.name, file_sound(clip.path, cache_folder), clip.captions)
            for clip in (*wild, *generated)
            if clip.split == split and set_name in (None, clip.set) and clip.captions
        ]

    training, validation = (
        maker.scenes("train", scene_count) + recorded("train"),
        recorded("tune", "audiocaps"),
    )
    if not validation:
        raise EarwitnessError(
            f"{data / 'wild'}: holds no tune clip of AudioCaps, by which to choose the epoch"
        )
    # Captions of AudioCaps' test split were prompts for generated clips, which are trained on.
    prompts = {label_key(clip.captions[0]) for clip in generated}
    scenes = maker.scenes("test", renderings=RENDERINGS)
    unseen = [scene for scene in scenes if prompts.isdisjoint(map(label_key, scene.captions))]
    trials = [
        Trial(
            "audiocaps", "Real AudioCaps clips; order against their captions", recorded("test", "audiocaps")
        ),
        Trial("rendered", "Rendered scenes; order against their timestamps", unseen),
        Trial("clotho", "Real Clotho clips; order against their captions", recorded("test", "clotho")),
    ]
    for clip in with_progress([*training, *validation], "rendering and listening"):
        clip.sound.frames(extractor)

    table = read_captions(data / "audiocaps" / "train.csv")
    texts = [text for clip in table if clip.name not in maker.real_names for text in clip.captions]
    data_set, runs = TrainingData(training, validation, extractor, BuiltInSed(extractor), texts), {}
    for seed in range(recipe.seed, recipe.seed + seeds):
        own = folder / f"seed-{seed}" if seeds > 1 else folder
        runs[own] = train_variants(VARIANTS, data_set, replace(recipe, seed=seed), own)
    return Study(runs, [trial for trial in trials if trial.clips])


class _SceneMaker:
    def __init__(self, data: Path, wild: Sequence[WildClip], cache_folder: Path, seed: int) -> None:
        self.data, self.cache_folder, self.seed = data, cache_folder, seed
        self.real_names = {clip.path.stem for clip in wild}
        self.pools: dict[tuple[str, str], list[Clip]] = defaultdict(list)
        clips = [clip for clip in read_clips(data) if len(clip.labels) == 1]
        for clip in Random(0).sample(clips, len(clips)):
            for label in (*clip.labels, *ancestors(clip.labels[0])):
                if len(pool := self.pools[clip.split, label]) < MOST_CLIPS_PER_SOUND:
                    pool.append(clip)
        self.samples = cache(lambda path: mixing.trimmed(load(path, end=SEGMENT_SECONDS)).astype(np.float16))

    def scenes(self, split: str, count: int | None = None, renderings: int = 1) -> list[Captioned]:
        """A scene for each caption whose every phrase names a sound that there are clips of."""
        table = self.data / "audiogrounding" / f"{split}.csv"
        references = {
            clip.name: clip.captions for clip in read_captions(self.data / "audiocaps" / table.name)
        }
        # Some real test clips stand in AudioCaps' training and validation tables.
        captions = [
            c for c in read_grounding(table) if split == "test" or c.youtube_id not in self.real_names
        ]
        captions = [caption for caption in captions if self._script(caption, split, Random(0))]
        if not captions:
            raise EarwitnessError(f"{table}: no caption can be rendered from the {split} clips")
        made = []
        for index, caption in enumerate(islice(cycle(captions), count or renderings * len(captions))):
            name = f"{split}-{index}-{caption.youtube_id}"
            script = self._script(caption, split, Random(f"{self.seed} {name}"))
            events = [event for _, events in script for event in events]
            key = repr(
                [self.seed, name, [clip.path.name for clip, _ in script], [(e.start, e.end) for e in events]]
            )
            sound = Sound(key, partial(self._render, script, zlib.crc32(key.encode())), self.cache_folder)
            made.append(Captioned(name, sound, references[caption.youtube_id], events))
        return made

    def _script(self, caption: GroundedCaption, clip_split: str, random: Random) -> Script:
        """One clip for each phrase, and its events; empty if a phrase has no clips."""
        by_phrase = defaultdict(list)
        for event in caption.events:
            if min(event.end, SEGMENT_SECONDS) - event.start >= _SHORTEST_EVENT_SECONDS:
                by_phrase[event.label].append(event)
        script = []
        for phrase, events in by_phrase.items():
            pool = [clip for label in labels_in(phrase.lower()) for clip in self.pools[clip_split, label]]
            if not pool:
                return []
            clip = random.choice(pool)
            script.append(
                (
                    clip,
                    [
                        Event(label=clip.labels[0], start=e.start, end=min(e.end, SEGMENT_SECONDS))
                        for e in events
                    ],
                )
            )
        return script

    def _render(self, script: Script, seed: int, rate: int) -> np.ndarray:
        """Always at 16 kHz, the only rate that the built-in detector asks for."""
        rng, placements = np.random.default_rng(seed), []
        for clip, events in script:
            level_db = rng.uniform(-30, -20)
            for event in events:
                length = round((event.end - event.start) * SAMPLE_RATE)
                samples = mixing.looped(self.samples(clip.path).astype(np.float32), length)
                placements.append(Placement(event.label, samples, event.start, level_db))
        return render(placements, SEGMENT_SECONDS, rng, noise_db=rng.uniform(-60, -35))[0]
