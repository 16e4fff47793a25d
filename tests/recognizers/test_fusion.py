import pytest
import torch
from torch.nn import functional

from turnprobe.pipelines.run.saved_models import build_model
from turnprobe.recognizers.batches import Batch
from turnprobe.recognizers.ctc import alphabet_of
from turnprobe.recognizers.fusion import FUSIONS


@pytest.mark.parametrize("width", [2, 5])
def test_each_fusion_matches_its_formula(width):
    e, delta, real = torch.randn(1, 4, 2), torch.randn(1, 4, width), torch.ones(1, 4, dtype=torch.bool)
    made = {name: kind(2, width) for name, kind in FUSIONS.items()}
    for weight in (weight for fusion in made.values() for weight in fusion.parameters()):
        weight.data.normal_()
    found = {name: fusion(e, delta, real) for name, fusion in made.items()}

    def projected(name):
        return delta if width == 2 else delta @ made[name].project.weight.T

    share, gate = made["weighted"].logit.sigmoid(), made["moe"].gate(torch.cat([e, delta], -1)).softmax(-1)
    torch.testing.assert_close(found["concat"], torch.cat([e, delta], -1))
    torch.testing.assert_close(found["weighted"], share * e + (1 - share) * projected("weighted"))
    torch.testing.assert_close(found["moe"], gate[..., :1] * e + gate[..., 1:] * projected("moe"))

    attention, norm = made["cross_attention"].attention, made["cross_attention"].norm
    apart = (attention.q_proj_weight, attention.k_proj_weight, attention.v_proj_weight)
    weights = attention.in_proj_weight.chunk(3) if width == 2 else apart
    q, k, v = map(functional.linear, (e[0], delta[0], delta[0]), weights, attention.in_proj_bias.chunk(3))
    heads = torch.stack([torch.outer(q[:, h], k[:, h]).softmax(-1) @ v[:, h] for h in range(2)], dim=-1)
    torch.testing.assert_close(found["cross_attention"], norm(e + attention.out_proj(heads)), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("fusion", FUSIONS)
def test_a_head_sees_only_the_difference_and_no_padding(fusion):
    model = build_model(
        "fusion", {"alphabet": alphabet_of([]), "dims": [4, 6], "fusion": fusion, "subtracts": True}
    ).eval()
    model.output.weight.data.normal_()
    cuts = [
        {"reference": torch.randn(n, 4), "tuned": torch.randn(n, 6), "pretrained": torch.randn(n, 6)} for n in (5, 30)
    ]
    alone = cuts[0] | {"tuned": cuts[0]["tuned"] - cuts[0]["pretrained"], "pretrained": torch.zeros(5, 6)}
    torch.testing.assert_close(model(Batch.of(cuts))[0, :5], model(Batch.of([alone]))[0, :5])
