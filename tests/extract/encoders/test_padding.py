"""Whisper's predicted padding. `test_encoders.py` holds its default, on real weights, to transformers."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support.models import save_random_model
from turnprobe import pipelines
from turnprobe.extract import Cache, UserError
from turnprobe.extract.cache.writer import update_stream
from turnprobe.extract.encoders.live import LiveLayer, LiveReader
from turnprobe.extract.encoders.loading import load_encoder
from turnprobe.extract.encoders.whisper import blocks, padding
from turnprobe.pipelines.encoding.specs import reload_encoder

FEW = {"limit": 3, "snap": "off", "device": "cpu", "precision": "float32"}


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return save_random_model("whisper", tmp_path_factory.mktemp("models") / "whisper")


def step_of(run):
    return Cache.open(run).stream("whisper").padding_step


@pytest.mark.parametrize(
    ("seconds", "most_positions"), [(0.04, 350), (4, 560), (28.9, 1500), (29.95, 1500), (30, 1500)]
)
def test_few_positions_give_the_whole_windows_states_at_any_length(seconds, most_positions, whisper, monkeypatch):
    encoder, seen, project = load_encoder(str(whisper))[0], [], blocks.project
    samples = np.random.default_rng(0).normal(0, 0.1, round(16_000 * seconds)).astype(np.float32)
    encoder.thin_padding(encoder.padding_steps[0])
    monkeypatch.setattr(blocks, "project", lambda *given: seen.append(given[1].shape[1]) or project(*given))
    with torch.inference_mode():
        (found,), expected = encoder.states([samples], encoder.layers), encoder.reference(samples)
    assert max(seen) <= most_positions
    torch.testing.assert_close(found["0"], expected["0"], atol=1e-5, rtol=0)
    torch.testing.assert_close(found, expected, atol=0.02, rtol=0)


@pytest.mark.parametrize(("spoiled", "expected"), [((), 16), ((16,), 4), ((16, 4), None)])
def test_a_prediction_that_fails_the_check_falls_back(spoiled, expected, whisper, calls, tmp_path, monkeypatch):
    thinned = padding.Template.thinned

    def thinned_badly(template, samples, frames, step):
        wrong = replace(template, examples=[50 + one for one in template.examples], kernels=[torch.eye(1500)] * 2)
        return thinned(wrong if step in spoiled else template, samples, frames, step)

    monkeypatch.setattr(padding.Template, "thinned", thinned_badly)
    pipelines.extract(calls, tmp_path, whisper, **FEW)
    assert step_of(tmp_path) == expected


@pytest.mark.slow
def test_a_run_goes_on_as_it_began_in_extract_audit_and_live(whisper, calls, tmp_path):
    exact, released, thin = (tmp_path / name for name in ("exact", "released", "thin"))
    pipelines.extract(calls, exact, whisper, encoder_options="padding=exact", **FEW)
    pipelines.extract(calls, released, whisper, encoder_options="padding=exact", layers=1, **FEW)
    update_stream(Cache.open(released), "whisper", options={"window": 30.0}, given_options=[])
    pipelines.extract(calls, released, whisper, layers=2, **FEW)
    pipelines.extract(calls, released, whisper, encoder_options="padding=exact", **FEW)
    pipelines.extract(calls, thin, whisper, **FEW)
    exact_layer, released_layer, thin_layer = (
        Cache.open(run).read_layer("whisper", 2) for run in (exact, released, thin)
    )
    np.testing.assert_array_equal(released_layer, exact_layer)
    assert not np.array_equal(thin_layer, exact_layer)

    for run, step in ((released, None), (thin, 16)):
        pipelines.audit(run, cuts=1, frames=2, device="cpu")
        assert step_of(run) == step_of(run / "audit/prefixes") == step
        assert (
            json.loads((run / "manifest.json").read_text())["extract"]["streams"]["whisper"].get("padding_step") == step
        )
        reader = LiveReader([LiveLayer(Cache.open(run).stream("whisper"), "2")], reload_encoder, torch.device("cpu"))
        assert reader._runners["whisper"].encoder._padding_step == step
    with pytest.raises(UserError, match="--overwrite"):
        pipelines.extract(calls, thin, whisper, encoder_options="padding=exact", **FEW)


def test_an_unknown_kind_of_padding_is_refused(whisper, calls, tmp_path):
    with pytest.raises(UserError, match="Give auto or exact"):
        pipelines.extract(calls, tmp_path, whisper, encoder_options="padding=off", **FEW)
