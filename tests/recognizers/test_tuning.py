import numpy as np
import pytest
import torch

from tests.support.models import save_random_model
from turnprobe.extract.encoders.loading import load_encoder
from turnprobe.recognizers.batches import Batch
from turnprobe.recognizers.tuning import BELOW, TunedEncoder


@pytest.mark.parametrize(
    "kind", ["wav2vec2", "hubert-large", "wavlm-large", "data2vec", "w2v-bert", "conformer", "whisper"]
)
@pytest.mark.parametrize("top", [0, 1, 2])
def test_the_top_layers_on_a_cached_layer_are_the_whole_model(kind, top, tmp_path):
    from turnprobe.extract.encoders.protocol import Options

    source, options = str(save_random_model(kind, tmp_path)), Options({"window": 0.02})
    encoder, model = load_encoder(source, options)[0], TunedEncoder(source, ["abc"], top).eval()
    model.head.weight.data.normal_(0, 0.02)
    clips = [np.random.default_rng(n).normal(0, 0.1, n).astype(np.float32) for n in (6400, 16_000)]
    with torch.inference_mode():
        states = [encoder.reference(clip) for clip in clips]
        found = model(Batch.of([{BELOW: layers[str(2 - top)]} for layers in states]))[0, : len(states[0]["2"])]
        last = (
            encoder.model.encoder.layer_norm(states[0]["2"])
            if kind.endswith(("large", "conformer"))
            else states[0]["2"]
        )
        torch.testing.assert_close(found, 8 * model.head(last), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", ["w2v-bert-rotary", "conformer-rotary", "conformer", "unispeech-sat"])
def test_training_goes_on_after_a_validation_of_the_same_length(kind, tmp_path):
    model = TunedEncoder(str(save_random_model(kind, tmp_path)), ["abc"], top=1)
    batch = Batch.of([{BELOW: torch.randn(20, 32)}], ["abc"])
    with torch.inference_mode():
        model.eval().decode(batch)
    model.train().loss(batch).backward()
    assert all(weight.grad.any() for name, weight in model.blocks.named_parameters() if name.endswith("weight"))
