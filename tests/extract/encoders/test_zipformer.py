import numpy as np
import pytest
import soundfile
import torch
from torch.nn.functional import cosine_similarity

from tests.support import zipformer_package
from tests.support.zipformer_package import LARGE, SMALL, Reference
from turnprobe import pipelines
from turnprobe.analysis.tables import where
from turnprobe.extract import Cache, UserError
from turnprobe.extract.encoders.loading import load_encoder
from turnprobe.extract.encoders.protocol import Options
from turnprobe.extract.fbank import fbank

pytestmark = pytest.mark.skipif(
    not zipformer_package.FOLDER.is_dir(), reason="`make test` fetches the zipformer package"
)


@pytest.fixture(autouse=True)
def without_compiling(monkeypatch):
    monkeypatch.setenv("K2_ONNX_EXPORT", "1")


@pytest.fixture(scope="module")
def clips(calls):
    speech = soundfile.read(calls / "call01.flac", dtype="float32")[0].sum(axis=1)
    return [speech[8000:][:length] for length in (70_321, 30_000, 4000)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "causal", "chunk", "left"),
    [(LARGE, True, 16, 128), (SMALL, True, 32, 64), (SMALL, True, -1, -1), (SMALL, False, -1, -1)],
    ids=["large streaming", "small streaming", "small, one chunk", "small offline"],
)
def test_every_stack_matches_the_package_and_the_masked_pass_matches_streaming(
    sizes, causal, chunk, left, clips, tmp_path
):
    package = Reference(sizes, causal, chunk, left)
    options = Options({"chunk_size": chunk, "left_context": left})
    encoder, _ = load_encoder(f"zipformer:{package.save(tmp_path / 'model.pt')}", options)
    with torch.inference_mode():
        batch = encoder.states(clips, encoder.layers)
    for clip, found in zip(clips, batch, strict=True):
        for ours, theirs in zip(found.values(), package.layers(torch.from_numpy(fbank(clip))), strict=True):
            assert ours.shape == theirs.shape
            assert (ours - theirs).abs().max() < 1e-4 * theirs.abs().max()
    if chunk > 0:
        streamed = package.streamed(torch.from_numpy(fbank(clips[0])))
        assert cosine_similarity(streamed, batch[0]["final"][: len(streamed)]).min() > 0.9999
    else:
        assert encoder.available_ms("final", 5) is None


def test_frames_are_centred_where_the_encoder_says(tmp_path):
    """With symmetric filters, the front end's answer to a click is symmetric about the click."""
    encoder, _ = load_encoder(f"zipformer:{Reference(SMALL).save(tmp_path / 'model.pt')}")
    for conv in (*encoder.model.encoder_embed.conv.values(), *encoder.model.encoder_embed.convnext.values()):
        conv.weight.data = (conv.weight + conv.weight.flip(2)) / 2
    log_mel = torch.zeros(100, 80)
    log_mel[50] = 1  # centred at 505 ms
    frames = encoder.model.encoder_embed(log_mel)
    response = (frames - frames[10]).norm(dim=1)[12:-8].numpy()
    centre = np.average(encoder.timing("stack0").centres(len(frames))[12:-8], weights=response)
    assert centre == pytest.approx(0.505, abs=0.001)
    assert encoder.timing("final").centres(1) == encoder.timing("stack0").centres(2).mean()


@pytest.mark.parametrize(
    ("name", "tensor", "problem"),
    [
        ("encoder.encoders.1.encoder.layers.1.feed_forward3.out_proj.weight", None, "is missing"),
        ("encoder.encoders.0.layers.0.norm.bias", None, ""),
        ("encoder_embed.out.weight", torch.zeros(32, 7), r"has the shape \(32, 7\)"),
        ("encoder.encoders.0.layers.0.pooling.weight", torch.zeros(3), "has no place"),
    ],
)
def test_a_checkpoint_that_does_not_fit_names_the_tensor(name, tensor, problem, tmp_path):
    weights = Reference(SMALL).state_dict() | {name: tensor}
    torch.save({key: value for key, value in weights.items() if value is not None}, tmp_path / "model.pt")
    with pytest.raises(UserError, match=f"{name} ?{problem}"):
        load_encoder(f"zipformer:{tmp_path / 'model.pt'}")


def test_a_checkpoint_that_would_run_code_is_refused(tmp_path):
    torch.save({"model": print}, tmp_path / "model.pt")
    with pytest.raises(UserError, match="not a checkpoint of plain tensors"):
        load_encoder(f"zipformer:{tmp_path / 'model.pt'}")


@pytest.mark.slow
def test_a_checkpoint_goes_through_extract_audit_and_probe_with_no_second_pass(calls, tmp_path, plain_report):
    checkpoint, run = Reference(SMALL).save(tmp_path / "small.pt"), tmp_path / "run"
    pipelines.extract(calls, run, f"zip=zipformer:{checkpoint}", layers="stack0,final")
    assert Cache.open(run).settings("zip")["options"] == {"pos_head_dim": 4, "chunk_size": 16, "left_context": 128}
    # A chunk's first frame waits for 15 more, for the 100 ms that the last one reads, and for half a log-mel window.
    # Random weights give the furthest of that almost no influence.
    reach = where(pipelines.audit(run, cuts=10), encoder="zip")["value"]
    assert reach.between(320, 412.5).all()
    assert Cache.open(run / "audit/prefixes").streams() == []
    tables = pipelines.probe(run, only="curve", encoders="zip", detectors="logistic", collars=10)
    assert tables["verdicts"]["reading"].tolist() == ["offline"] * 2 + ["streaming"] * 2
