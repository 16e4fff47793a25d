"""`extract --task asr`, and the commands that go from audio to words."""

import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import transformers

from tests.support.corpora import RATE
from tests.support.devices import DEVICES
from turnprobe import pipelines
from turnprobe.extract import Cache


@pytest.mark.slow
def test_each_utterance_is_cached_at_the_encoders_own_rate(asr_extracted, calls, tiny_encoder):
    cache = Cache.open(asr_extracted)
    assert set(cache.cuts["text"]) <= set(pd.read_csv(calls / "transcripts.csv")["text"])
    assert cache.cuts.groupby("speaker")["split"].nunique().max() == 1
    assert cache.cuts.groupby("split")["speaker"].nunique().to_dict() == {"train": 9, "validation": 1, "test": 2}
    model, extractor = (
        kind.from_pretrained(tiny_encoder) for kind in (transformers.AutoModel, transformers.AutoFeatureExtractor)
    )
    for cut in cache.cuts.iloc[[0, -1]].itertuples():
        samples = soundfile.read(calls / f"{cut.recording}.flac")[0][
            round(cut.start * RATE) : round(cut.end * RATE), cut.channel
        ]
        with torch.inference_mode():
            expected = model(**extractor(samples, sampling_rate=RATE, return_tensors="pt")).last_hidden_state[0]
        found = cache.read("tiny", "2", cut.cut)
        assert (len(found), len(cache.read("fbank", "0", cut.cut))) == (len(samples) // 320, len(samples) // 160)
        np.testing.assert_allclose(found[: len(expected)], expected, atol=1e-4)
    assert set(pipelines.info(asr_extracted)["state"]) == {"finished"}


@pytest.mark.slow
def test_export_and_import_keep_that_rate(asr_extracted, tmp_path):
    run = shutil.copytree(asr_extracted, tmp_path / "run")
    pipelines.export_stream(run, tmp_path / "own.h5", "tiny")
    pipelines.import_stream(run, tmp_path / "own.h5", "copy")
    assert np.array_equal(Cache.open(run).read_layer("copy", 1), Cache.open(run).read_layer("tiny", 1))


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_film_trains_a_prosody_encoder_that_any_run_can_use_and_transcribes(asr_extracted, calls, device, tmp_path):
    run = shutil.copytree(asr_extracted, tmp_path / "run")
    tables = pipelines.film(run, seeds=1, epochs=2, preset="small", jobs=1, device=device)
    agreement, cache = tables["prosody_encoder"].set_index("target")["value"], Cache.open(run)
    assert set(agreement.index) == {"log_f0", "delta_log_f0", "log_energy", "tilt", "voicing"}
    assert agreement["log_energy"] > 0.5
    heard = pd.read_json(run / "models/prosody-encoder/model.json", typ="series")["speakers"]
    assert set(heard) == set(cache.cuts["speaker"][cache.cuts["split"] != "test"])

    cuts = pipelines.extract(calls, tmp_path / "other", run / "models/prosody-encoder", task="asr", limit=3)
    for cut in cuts["cut"]:
        found = Cache.open(tmp_path / "other").read("prosody-encoder", "0", cut)
        np.testing.assert_allclose(found, cache.read("prosody-encoder", "0", cut), atol=0.02)

    # The model's folder works by itself, and writes for a test cut's audio what it wrote from the cache.
    model = shutil.move(run / "models/film/learned-seed0", tmp_path / "model")
    shutil.rmtree(run)
    pipelines.cuts(calls, task="asr", audio=tmp_path / "wavs")
    expected = tables["hypotheses"].query("condition == 'learned'")[:4]
    found = pipelines.transcribe(model, [tmp_path / f"wavs/{cut}.wav" for cut in expected["cut"]], device=device)
    assert found["text"].tolist() == expected["hypothesis"].tolist()
    assert pipelines.transcribe(model, calls / "call00.flac")["channel"].tolist() == [0, 1]
