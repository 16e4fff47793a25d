import numpy as np
import pytest
import torch

from tests.support.devices import DEVICES
from turnprobe import pipelines
from turnprobe.extract import Cache, UserError
from turnprobe.extract.encoders import pooling, wav2vec2
from turnprobe.extract.encoders.loading import load_encoder
from turnprobe.extract.encoders.precision import Precision
from turnprobe.extract.encoders.runner import Runner

CUTS = [(row, np.random.default_rng(row).normal(0, 0.1, 16_000).astype(np.float32), 1.0) for row in range(6)]
OUT_OF_MEMORY = {
    "CUDA": lambda: torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
    "pinned": lambda: RuntimeError("CUDA error: out of memory"),
    "cuBLAS": lambda: RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    "MPS": lambda: RuntimeError("MPS backend out of memory (MPS allocated: 8.9 GB, other allocations: 0.1 GB)"),
    "MPS buffer": lambda: RuntimeError("Invalid buffer size: 11.25 GB"),
}
# Where each step of a batch is, and how many cuts it has been given.
STEPS = {
    "padding": (wav2vec2, "pad_sequence", len),
    "blocks": (wav2vec2, "run_blocks", lambda model, hidden, *_: len(hidden)),
    "pooling": (pooling._Plan, "pooled", lambda plan, cuts: len(cuts)),
    "copy back": (torch.Tensor, "half", lambda frames: len(frames) / 25),
}


def encoded(encoder, precision=None, device="cpu", cores=2):
    with Runner(encoder, encoder.layers, torch.device(device), cores) as runner:
        runner.use(precision or Precision())
        found = dict(runner.encode([CUTS[:4], CUTS[4:]]))
    return np.array([list(found[row].values()) for row in range(len(CUTS))], dtype=np.float32)


@pytest.fixture(scope="module")
def encoder(tiny_encoder):
    return load_encoder(str(tiny_encoder))[0]


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("error", OUT_OF_MEMORY)
def test_a_batch_that_does_not_fit_at_any_step_is_halved(error, step, encoder, monkeypatch):
    expected, (owner, name, cuts_in) = encoded(encoder), STEPS[step]
    original, most, refused = getattr(owner, name), 1, []

    def cramped(*arguments, **options):
        if cuts_in(*arguments) > most:
            refused.append(step)
            raise OUT_OF_MEMORY[error]()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, cramped)
    np.testing.assert_allclose(encoded(encoder), expected, atol=0.01)
    assert refused
    most = 0
    with pytest.raises(UserError, match="One cut does not fit"):
        encoded(encoder)


def test_another_error_is_not_taken_for_a_lack_of_memory(encoder, monkeypatch):
    monkeypatch.setattr(wav2vec2, "pad_sequence", lambda *_, **__: torch.zeros(2) @ torch.zeros(3))
    with pytest.raises(RuntimeError, match="inconsistent tensor size"):
        encoded(encoder)


@pytest.mark.parametrize("device", DEVICES)
def test_only_the_batch_that_overflows_float16_is_done_again_in_float32(device, tiny_encoder, monkeypatch):
    encoder = load_encoder(str(tiny_encoder))[0]
    exact, rounded = (encoded(encoder, Precision(dtype), device) for dtype in ("float32", "float16"))
    front_end = encoder._front_end

    def with_a_spike(samples):
        """As an outlier would: one cut passes through a value that float16 cannot hold."""
        frames, working = front_end(samples), encoder.model.encoder.layers[0].attention.q_proj.weight.dtype
        return frames + 0 * torch.tensor(1e5 if samples is CUTS[1][1] else 1).to(working).item()

    monkeypatch.setattr(encoder, "_front_end", with_a_spike)
    found = encoded(encoder, Precision("float16"), device)
    assert not np.array_equal(exact[4:], rounded[4:])
    np.testing.assert_array_equal(found, np.concatenate([exact[:4], rounded[4:]]))


def test_states_that_are_not_finite_in_float32_either_are_refused(tiny_encoder):
    encoder = load_encoder(str(tiny_encoder))[0]
    encoder.model.encoder.layers[1].final_layer_norm.weight[0] = torch.inf
    with pytest.raises(UserError, match="layer 2 is not finite"):
        encoded(encoder)


def test_the_check_notices_a_fault_that_shows_only_in_a_batch(calls, tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(wav2vec2, "additive_mask", lambda real, dtype: None)
    with pytest.raises(UserError, match="differ from what transformers gives"):
        pipelines.extract(calls, tmp_path / "run", tiny_encoder, limit=8, snap="off")


def test_no_cosine_is_claimed_for_a_users_own_code(calls, tmp_path, capsys):
    pipelines.extract(calls, tmp_path, "python:tests.support.planted_encoders:countdown", limit=2, snap="off")
    said = capsys.readouterr().err
    assert "no independent answer" in said
    assert "cosine to" not in said
    assert Cache.open(tmp_path).stream("countdown").cosine is None
