"""ASR runs with no audio, whose streams spell their transcripts or are noise."""

import h5py
import numpy as np
import pandas as pd

from turnprobe import pipelines
from turnprobe.extract import Cache
from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.corpus.partition import deal_speakers

WORDS = ["ab", "cd", "ef", "gh", "ba", "dc", "fe", "hg"]
LETTERS = "_ abcdefgh"
FRAMES_A_LETTER, DIMS = 2, 16


def planted_asr_run(run, speakers=20, each=8, words=3):
    rng = np.random.default_rng(0)
    names = np.repeat([f"{number:04d}" for number in range(speakers)], each)
    texts = [" ".join(rng.choice(WORDS, rng.integers(2, words + 1))).upper() for _ in names]
    seconds = [FRAMES_A_LETTER * (len(text) + 2) / 50 for text in texts]
    cuts = pd.DataFrame({"cut": [f"u{n:04d}" for n in range(len(names))], "recording": "planted", "channel": 0})
    cuts = cuts.assign(speaker=names, start=0.0, turn_end=seconds, end=seconds, text=texts)
    return write_run(run, cuts.assign(split=cuts["speaker"].map(deal_speakers(names))))


def write_run(run, cuts):
    corpus = {"path": "planted", "format": "planted", "synthetic": False, "clips": True, "sample_rates": []}
    described = {"corpus": corpus | {"decisions": [], "left_out": {}, "skipped": {}}, "corpus_checksum": "planted"}
    pauses = pd.DataFrame({"cut": [], "start": [], "end": []})
    cache_writer.create_cache(run, cuts, pauses, described | {"cut_settings": {"task": "asr"}})
    return run


def spelled(run):
    """Return each cut's letters as one-hot frames at 50 Hz."""
    texts = Cache.open(run).cuts["text"].str.lower()
    return [
        np.eye(DIMS)[[LETTERS.index(letter) for letter in f"_{text}_"]].repeat(FRAMES_A_LETTER, 0) for text in texts
    ]


def noise(run, seed, scale=1.0):
    rng = np.random.default_rng(seed)
    return [rng.normal(0, scale, frames.shape) for frames in spelled(run)]


def added(*streams):
    return [sum(cuts) for cuts in zip(*streams, strict=True)]


def import_cuts(run, name, *layers, frame_rate=50, **options):
    path = run / f"{name}.h5"
    with h5py.File(path, "w") as file:
        file.attrs["frame_rate"] = frame_rate
        for number, layer in enumerate(layers):
            for cut, frames in zip(Cache.open(run).cuts["cut"], layer, strict=True):
                file[f"{number}/{cut}"] = frames
    pipelines.import_stream(run, path, name, **options)


def contrast(tables, name):
    (row,) = tables["contrasts"].query("contrast == @name").itertuples()
    return row
