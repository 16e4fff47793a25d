import numpy as np
import pytest
import torch

from turnprobe import pipelines
from turnprobe.extract import Cache, UserError
from turnprobe.extract.encoders.wav2vec2 import Wav2Vec2


@pytest.mark.slow
def test_a_gpu_out_of_memory_gets_smaller_batches(calls, tiny_encoder, extracted, tmp_path, monkeypatch):
    states, most = Wav2Vec2.states, 1

    def cramped(encoder, batch, layers):
        if len(batch) > most:
            raise torch.OutOfMemoryError
        return states(encoder, batch, layers)

    monkeypatch.setattr(Wav2Vec2, "states", cramped)
    pipelines.extract(calls, tmp_path / "run", tiny_encoder, precision="float32")
    np.testing.assert_allclose(
        Cache.open(tmp_path / "run").read_layer("tiny", 2), Cache.open(extracted).read_layer("tiny", 2), atol=0.01
    )
    most = 0
    with pytest.raises(UserError, match="One cut does not fit"):
        pipelines.extract(calls, tmp_path / "run", f"other={tiny_encoder}")
