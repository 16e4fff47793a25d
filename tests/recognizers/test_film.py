import numpy as np
import torch
from pytest import approx
from torch.nn import functional

from turnprobe.pipelines.run.saved_models import build_model
from turnprobe.recognizers.batches import Batch
from turnprobe.recognizers.ctc import alphabet_of
from turnprobe.recognizers.film import PRESETS, SIDE, FilmModule
from turnprobe.recognizers.prosody_encoder import LESSON, ProsodyEncoder, agreement


def size_of(module):
    return sum(weight.numel() for weight in module.parameters())


def test_the_paper_preset_has_the_papers_sizes():
    paper, layers = PRESETS["paper"], [str(number) for number in range(13)]
    head = {"alphabet": alphabet_of(["it's"]), "layers": layers, "dims": 768}
    head |= {"width": paper.width, "hidden": paper.hidden, "depth": paper.depth}
    modules = head | {"modulated": layers[1:], "side_dims": 64}
    baseline, null, learned = (
        build_model("film", settings) for settings in (head, modules, modules | {"listens": True})
    )
    assert size_of(null.films) == 1_228_056
    assert (round(size_of(baseline) / 1e6, 2), round(size_of(null) / 1e6, 2)) == (10.93, 12.16)
    assert size_of(null) == size_of(learned)

    batch = Batch.of([{name: torch.randn(5, 768) for name in layers} | {SIDE: torch.randn(5, 64)}])
    assert torch.equal(learned.eval()(batch), baseline.eval()(batch))


def test_a_module_starts_as_the_identity_and_follows_the_formula():
    module, h, p = FilmModule(6, 4), torch.randn(2, 5, 6), torch.randn(2, 5, 4)
    assert torch.equal(module(h, p), h)
    module.scale.data.fill_(0.7)
    gamma, beta = module.gamma_and_beta(functional.layer_norm(p, [4])).chunk(2, dim=-1)
    c, g = functional.layer_norm(h + gamma * h + beta, [6]), module.gate(torch.cat([h, p], dim=-1)).sigmoid()
    torch.testing.assert_close(module(h, p), h + np.tanh(0.7) * g * (c - h))
    torch.testing.assert_close(module(h, torch.zeros(4)), module(h, torch.zeros_like(p)))


def test_padding_changes_no_output_and_rho_counts_only_real_frames():
    settings = {"alphabet": alphabet_of([]), "layers": ["0", "1"], "dims": 6, "width": 8, "hidden": 8, "depth": 2}
    model = build_model("film", settings | {"modulated": ["1"], "side_dims": 3, "listens": True}).eval()
    model.films[0].scale.data.fill_(1)
    cuts = [{"0": torch.randn(n, 6), "1": torch.randn(n, 6), SIDE: torch.randn(n, 3)} for n in (7, 40)]
    torch.testing.assert_close(model(Batch.of(cuts))[0, :7], model(Batch.of(cuts[:1]))[0, :7])
    moved = [(model.films[0](cut["1"], cut[SIDE]) - cut["1"]).norm(dim=1) / cut["1"].norm(dim=1) for cut in cuts]
    assert model.residual_sums(Batch.of(cuts)).item() == approx(torch.cat(moved).sum().item())

    encoder, lessons = ProsodyEncoder().eval(), [{LESSON: torch.randn(n, 85)} for n in (15, 40)]
    torch.testing.assert_close(encoder(Batch.of(lessons))[0, :15], encoder(Batch.of(lessons[:1]))[0, :15])


def test_the_prosody_loss_and_agreement_skip_undefined_frames():
    lesson = torch.randn(30, 85)
    lesson[:, 81], lesson[::2, 80], lesson[::3, 82] = lesson[:, 81] > 0, torch.nan, torch.nan
    model, batch = ProsodyEncoder(), Batch.of([{LESSON: lesson}])
    found, wanted = (values.detach() for values in model.predictions(batch))
    squared = (found - lesson[:, 80:]).square().nanmean(dim=0)
    voicing = functional.binary_cross_entropy_with_logits(found[:, 1], lesson[:, 81])
    assert model.loss(batch).item() == approx((squared[0] + voicing + 0.5 * squared[2:].sum()).item())

    found[:, 1] = torch.randn(30)
    values, hits = agreement([(found[:11], wanted[:11]), (found[11:], wanted[11:])]), found[:, 1] > 0
    assert values["log_f0"] == approx(np.corrcoef(found[1::2, 0], lesson[1::2, 80])[0, 1])
    assert values["voicing"] == approx((2 * (hits * wanted[:, 1]).sum() / (hits.sum() + wanted[:, 1].sum())).item())
