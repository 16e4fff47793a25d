import json

import numpy as np
import pytest
import soundfile
import soxr
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

from tests.support.corpora import RATE, write_call
from tests.support.devices import DEVICES
from tests.support.models import KINDS, mimi_states, save_random_model
from turnprobe import pipelines
from turnprobe.extract import Cache, UserError
from turnprobe.extract.encoders import cpu_kernels
from turnprobe.extract.encoders.loading import load_encoder
from turnprobe.extract.encoders.protocol import Options
from turnprobe.extract.encoders.runner import Runner
from turnprobe.extract.encoders.settling import settle_precision


def library_states(source, clips):
    """Yield each clip's layers from transformers, alone and in float32, pooled by centre times worked out here."""
    extractor = transformers.AutoFeatureExtractor.from_pretrained(source)
    model = transformers.AutoModel.from_pretrained(source, dtype=torch.float32).eval()
    first_centre_ms = {"whisper": 0, "wav2vec2-bert": 17.5}.get(model.config.model_type, 12.5)
    for samples in clips:
        if model.config.model_type == "mimi":
            yield mimi_states(model, soxr.resample(samples, RATE, 24_000))[:, : len(samples) // 640]
            continue
        inputs = extractor(samples, sampling_rate=RATE, return_tensors="pt")
        with torch.inference_mode():
            network = model if hasattr(model, "feature_projection") else model.encoder
            layers = torch.cat(network(**inputs, output_hidden_states=True).hidden_states).numpy()
        if model.config.model_type == "wav2vec2-bert":
            layers = layers[:, inputs["attention_mask"][0].numpy() > 0]
        if slow_centre_ms := {"parakeet_ctc": 1e-9, "nemotron_asr_streaming": -70, "nemotron3_5_asr": -70}.get(
            model.config.model_type
        ):
            count = int(network._get_subsampling_output_length(inputs["attention_mask"].sum(dim=1)))
            distances = 40 * np.arange(len(samples) // 640)[:, None] + 20 - slow_centre_ms - 80 * np.arange(count)
            yield layers[:, np.abs(distances).argmin(axis=1)]
            continue
        holder = (first_centre_ms + 20 * np.arange(layers.shape[1])) // 40
        yield np.stack([layers[:, holder == frame].mean(axis=1) for frame in range(len(samples) // 640)], axis=1)


def cosines(found, expected):
    return (np.vecdot(found, expected) / np.linalg.norm(found, axis=-1) / np.linalg.norm(expected, axis=-1)).mean(
        axis=-1
    )


def as_cuts(clips, rate=RATE):
    return [(row, soxr.resample(clip, RATE, rate), len(clip) / RATE) for row, clip in enumerate(clips)]


def encode(source, clips, layers=None, precision="float32", device="cpu"):
    encoder, _ = load_encoder(str(source))
    with Runner(encoder, layers or encoder.layers, torch.device(device), cores=2) as runner:
        settle_precision(runner, precision, as_cuts(clips, encoder.sample_rate))
        found = dict(runner.encode([as_cuts(clips, encoder.sample_rate)]))
    return [np.stack(list(found[row].values())).astype(np.float32) for row in range(len(clips))]


@pytest.fixture(scope="module")
def clips(calls):
    speech = soundfile.read(calls / "call01.flac", dtype="float32")[0].sum(axis=1)
    return [speech[8000:][:length] for length in (56_321, 30_000, 16_560, 640)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_gives_what_the_library_gives_for_each_cut_alone(kind, device, clips, tmp_path):
    source = save_random_model(kind, tmp_path)
    expected = list(library_states(source, clips))
    for found, wanted in zip(encode(source, clips, device=device), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=2e-3, atol=2e-3 if device == "cpu" else 0.05)
    for found, wanted in zip(encode(source, clips, ["0", "1"], device=device), expected, strict=True):
        assert cosines(found, wanted[:2]).min() > 0.99999
    for found, wanted in zip(encode(source, clips, precision="bfloat16", device=device), expected, strict=True):
        assert cosines(found, wanted).min() > 0.995


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wav2vec2", "wavlm-large", "data2vec", "whisper", "mimi"])
def test_so_it_does_on_torchs_own_kernels_as_on_a_gpu(kind, clips, tmp_path, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "_FEATURES", {"amx_bf16": True})
    monkeypatch.setattr(cpu_kernels, "packed_forwards", lambda modules: {})
    test_a_batch_gives_what_the_library_gives_for_each_cut_alone(kind, "cpu", clips, tmp_path)


@pytest.mark.parametrize("kind", ["wav2vec2", "wavlm-large", "data2vec", "whisper", "mimi"])
def test_so_it_does_on_packed_kernels(kind, clips, tmp_path, on_onednn):
    test_a_batch_gives_what_the_library_gives_for_each_cut_alone(kind, "cpu", clips, tmp_path)


@pytest.mark.network
@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["openai/whisper-tiny", "facebook/wav2vec2-base-960h", "kyutai/mimi"])
def test_cached_states_of_real_models_match_transformers(name, device, calls, tmp_path):
    try:
        snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    cuts = pipelines.extract(calls, tmp_path, name, limit=8, tail=0.3, device=device)
    cache, stream = Cache.open(tmp_path), name.partition("/")[2]
    clips = [
        soundfile.read(calls / f"{cut.recording}.flac", dtype="float32")[0][
            round(cut.start * RATE) : round(cut.end * RATE), cut.channel
        ]
        for cut in cuts.itertuples()
    ]
    by_cut = [
        cosines(np.stack([cache.read(stream, layer, cut) for layer in cache.layers(stream)]), expected)
        for cut, expected in zip(cuts["cut"], library_states(name, clips), strict=True)
    ]
    assert np.mean(by_cut, axis=0).min() >= 0.999
    assert np.min(by_cut) >= 0.995
    assert len(json.loads((tmp_path / "manifest.json").read_text())["extract"]["streams"][stream]["revision"]) == 40


@pytest.mark.parametrize("rate", [16_000, 8000])
def test_a_click_lands_in_its_frame_in_every_stream(tmp_path, rate):
    # The cut starts at 1 s, so a click at 2.5 s lies in the middle of frame 37.
    corpus = write_call(tmp_path / "corpus", "call", [("ann", 0, 1, 4)], seconds=6, channels=1, rate=rate)
    audio = np.zeros(6 * rate)
    audio[round(2.5 * rate) :][: rate // 250] = 0.9 * np.hanning(rate // 250)
    soundfile.write(corpus / "call.wav", audio, rate)

    def without_positions(model):
        encoder = model.encoder
        for weight in (
            getattr(encoder, "pos_conv_embed", None) and [encoder.pos_conv_embed.conv.parametrizations.weight.original0]
        ) or []:
            weight.zero_()
        if hasattr(encoder, "conv1"):
            encoder.embed_positions.weight.zero_()

    models = [
        save_random_model(kind, tmp_path / kind, without_positions) for kind in ("whisper", "wav2vec2", "w2v-bert")
    ]
    (cut,) = pipelines.extract(corpus, tmp_path / "run", models, snap="off", layers=0)["cut"]
    cache = Cache.open(tmp_path / "run")
    for stream in ("fbank", "whisper", "wav2vec2", "w2v-bert"):
        frames = cache.read(stream, "0", cut)
        loudest = np.linalg.norm(frames - np.median(frames, axis=0), axis=1)[3:-3].argmax() + 3
        assert loudest == pytest.approx(37, abs=0 if rate == RATE else 1), stream  # Resampling rings.
    assert cache.read("prosody", "0", cut)[:, cache.columns("prosody").index("energy_delta.max")].argmax() in (36, 37)


def test_auto_keeps_float32_where_half_precision_would_do_harm(clips, tmp_path):
    def sharpen(model):
        attention = model.encoder.layers[1].attention
        attention.k_proj.bias.normal_(0, 300)  # A bias on the keys changes no attention weight, only their rounding.

    source = save_random_model("wav2vec2", tmp_path, sharpen)
    encoder, _ = load_encoder(str(source))
    with Runner(encoder, encoder.layers, torch.device("cpu"), cores=1) as runner:
        precision, cosine = settle_precision(runner, "bfloat16", as_cuts(clips))
    assert "attention 2" in precision.exact_parts
    assert cosine > 0.999
    for found, wanted in zip(encode(source, clips, precision="auto"), library_states(source, clips), strict=True):
        assert cosines(found, wanted).min() > 0.995


def test_an_encoder_that_has_run_in_half_precision_is_exact_again_afterwards(clips, tmp_path):
    source = save_random_model("wav2vec2", tmp_path)
    encoder, _ = load_encoder(str(source))
    with Runner(encoder, encoder.layers, torch.device("cpu"), cores=1) as runner:
        settle_precision(runner, "bfloat16", as_cuts(clips))
    with Runner(encoder, encoder.layers, torch.device("cpu"), cores=1) as runner:
        (found,) = runner.exact_states(clips[:1])
    with torch.inference_mode():
        expected = load_encoder(str(source))[0].reference(clips[0])
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


@pytest.mark.slow
def test_values_too_large_for_float16_are_kept_in_float32(calls, tmp_path):
    source = save_random_model(
        "wav2vec2", tmp_path / "loud", lambda m: m.encoder.layers[1].final_layer_norm.weight.mul_(1e5)
    )
    pipelines.extract(calls, tmp_path / "run", source, limit=12)
    assert pipelines.info(tmp_path / "run", "loud")["dtype"].tolist() == ["float16", "float16", "float32"]
    assert 65_504 < np.abs(Cache.open(tmp_path / "run").read_layer("loud", "2")).max() < np.inf


def test_missing_encoder_weights_are_an_error_but_a_missing_mask_embedding_is_not(tmp_path):
    weights = load_file(save_random_model("wav2vec2", tmp_path) / "model.safetensors")
    weights = {name: tensor.clone() for name, tensor in weights.items() if name != "masked_spec_embed"}
    save_file(weights | {"lm_head.weight": torch.zeros(3, 32)}, tmp_path / "model.safetensors")
    assert load_encoder(str(tmp_path))[0].layers == ["0", "1", "2"]
    del weights["encoder.layers.1.attention.q_proj.weight"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=r"encoder.layers.1.attention.q_proj.weight"):
        load_encoder(str(tmp_path))


def test_a_model_of_another_kind_and_audio_past_whispers_window_are_errors(tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path / "text")
    with pytest.raises(UserError, match="is a bert model"):
        load_encoder(str(tmp_path / "text"))
    with pytest.raises(UserError, match="drops all audio past 30 s"):
        load_encoder(str(save_random_model("whisper", tmp_path / "whisper")))[0].padded_seconds(31)


def test_whispers_window_equals_a_model_made_with_that_window(clips, tmp_path):
    source = save_random_model("whisper", tmp_path)
    encoder, _ = load_encoder(str(source), Options({"window": 2}))
    with torch.inference_mode():
        batch = encoder.states(clips, encoder.layers)
    for clip, found, seconds in zip(clips, batch, (4, 2, 2, 2), strict=True):
        library = transformers.AutoModel.from_pretrained(source).encoder
        library.config.max_source_positions = 50 * seconds
        library.embed_positions = torch.nn.Embedding.from_pretrained(library.embed_positions.weight[: 50 * seconds])
        log_mel = transformers.WhisperFeatureExtractor(chunk_length=seconds)(
            clip, sampling_rate=RATE, return_tensors="pt"
        )
        expected = library(**log_mel).last_hidden_state[0, : len(found["2"])]
        np.testing.assert_allclose(found["2"], expected.detach(), atol=1e-4)


@pytest.mark.slow
def test_random_weights_are_seeded_and_named_as_such(calls, tiny_encoder, extracted, tmp_path):
    specs = [f"random:{tiny_encoder}", f"again=random:{tiny_encoder}"]
    pipelines.extract(calls, tmp_path, specs, layers=2)
    first, again = (Cache.open(tmp_path).read_layer(name, "2") for name in ("random-tiny", "again"))
    np.testing.assert_array_equal(first, again)
    assert cosines(first, Cache.open(extracted).read_layer("tiny", "2")) < 0.99
