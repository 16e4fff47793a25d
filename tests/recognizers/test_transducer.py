import subprocess
import sys
from dataclasses import asdict
from itertools import combinations

import numpy as np
import pytest
import torch

from tests.support.devices import DEVICES
from turnprobe.extract.corpus.tags import TAGS
from turnprobe.pipelines.run.saved_models import build_model
from turnprobe.recognizers import transducer_loss
from turnprobe.recognizers.batches import Batch
from turnprobe.recognizers.emformer import Emformer, EmformerSize, State
from turnprobe.recognizers.pieces import ANY_SOUND, Pieces, train_pieces
from turnprobe.recognizers.training import Recipe, Training
from turnprobe.recognizers.transducer import FRAMES, PRESETS, Stream

SIZE = EmformerSize(dims=8, heads=2, hidden=16, layers=3, block=4, right=2, left=6, memory=2, dropout=0)
PIECES = train_pieces(["the cat sat", "a dog ran far"], TAGS, 30)


def transducer(size=SIZE, dims=5, joint_dims=12, frame_rate=50):
    reads = {"dims": dims, "frame_rate": frame_rate, "frame_classes": 4}
    return build_model(
        "transducer", reads | {"pieces": PIECES, "tags": TAGS, "size": asdict(size), "joint_dims": joint_dims}
    )


def over_all_alignments(scores, target):
    """`scores` is (frames, places, pieces). An alignment says which of its steps write, and ends with a blank."""
    steps, totals = len(scores) + len(target), []
    for writing in combinations(range(steps - 1), len(target)):
        frame = place = total = 0
        for step in range(steps):
            total = total + scores[frame, place, target[place] if step in writing else 0]
            frame, place = (frame, place + 1) if step in writing else (frame + 1, place)
        totals.append(total)
    return -torch.stack(totals).logsumexp(0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("most_kept", [10**6, 25])
def test_the_loss_and_its_gradient_are_a_sum_over_all_alignments(most_kept, device, monkeypatch):
    monkeypatch.setattr(transducer_loss, "_MOST_LOGITS_KEPT", most_kept)
    torch.manual_seed(0)
    lengths, targets = torch.tensor([5, 1, 3, 2]), [[1, 2, 2], [3, 1], [], [4, 4, 1]]
    leaves = [torch.randn(shape, device=device, requires_grad=True) for shape in ((4, 6, 3), (4, 4, 3), (3, 5))]
    encoded, predicted, output = leaves

    def join(first, second):
        return (first + second).tanh() @ output * 3

    found = transducer_loss.transducer_loss(join, encoded, lengths, predicted, targets)
    scores = join(encoded[:, :, None], predicted[:, None]).log_softmax(-1)
    expected = torch.stack(
        [over_all_alignments(cut[:n], target) for cut, n, target in zip(scores, lengths, targets, strict=True)]
    )
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        torch.autograd.grad(found.sum(), leaves), torch.autograd.grad(expected.sum(), leaves), atol=1e-4, rtol=1e-4
    )


@pytest.mark.slow
def test_the_loss_of_eight_long_utterances_fits_in_memory():
    program = """
import resource, torch
from turnprobe.recognizers.transducer_loss import transducer_loss
output = torch.nn.Linear(32, 1000)
encoded, predicted = torch.randn(8, 375, 32, requires_grad=True), torch.randn(8, 101, 32, requires_grad=True)
join, targets = lambda a, b: output((a + b).relu()), torch.randint(1, 1000, (8, 100)).tolist()
transducer_loss(join, encoded, torch.full((8,), 375), predicted, targets).sum().backward()
assert encoded.grad.isfinite().all()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    if sys.platform != "linux":
        pytest.skip("reads its peak memory from /proc")
    assert int(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout) < 1.5e6


def test_block_by_block_is_the_training_pass_whatever_the_padding():
    torch.manual_seed(0)
    model, frames, lengths = Emformer(SIZE).eval(), torch.randn(3, 30, 8), torch.tensor([30, 17, 1])
    whole = model(frames, lengths)
    for cut, length, expected in zip(frames, lengths.tolist(), whole, strict=True):
        state, blocks = State(), []
        for start in range(0, length, SIZE.block):
            heard = cut[None, start:length][:, : SIZE.block + SIZE.right]
            block, state = model.advance(heard, torch.tensor([heard.shape[1]]), 1, state)
            blocks.append(block[0])
        torch.testing.assert_close(torch.cat(blocks)[:length], expected[:length])


def test_a_block_reads_its_right_context_and_no_further_and_remembers_past_its_left():
    torch.manual_seed(0)
    frames = torch.randn(1, 40, 8, requires_grad=True)

    def read_by_block_7(size):
        (gradient,) = torch.autograd.grad(Emformer(size)(frames, torch.tensor([40]))[0, 28:32, 0].sum(), frames)
        return gradient[0].abs().sum(dim=1).nonzero().ravel().tolist()

    assert max(read_by_block_7(SIZE)) == 33
    # One layer reaches 6 frames back directly, and 2 blocks back through the bank.
    assert read_by_block_7(EmformerSize(**asdict(SIZE) | {"layers": 1})) == list(range(20, 34))


def plain_greedy(model, encoded):
    written = [0, 0]
    for frame in model.to_joint(encoded):
        for _ in range(6):
            if not (
                piece := int(model.join(frame, model.predict(torch.tensor(written[-2:], device=frame.device))).argmax())
            ):
                break
            written.append(piece)
    return model.pieces.decode(written[2:])


@pytest.mark.parametrize("device", DEVICES)
@torch.no_grad()
def test_batched_and_streaming_decoding_are_plain_greedy_decoding(device):
    torch.manual_seed(0)
    model, cuts = transducer().to(device).eval(), [{FRAMES: torch.randn(n, 5)} for n in (61, 20, 3)]
    model.output.bias[0] += 0.6
    model.to_joint.weight *= 3
    batch = Batch.of(cuts).to(torch.device(device))
    found = model.decode(batch)
    assert [hypothesis.text for hypothesis in found] == [
        plain_greedy(model, encoded[:n]) for encoded, n in zip(*model.encode(batch), strict=True)
    ]
    assert len(found[0].text) > 10
    assert model.decode_streaming(batch) == found
    stream = Stream(model)
    so_far = [stream.push(piece).text for piece in cuts[0][FRAMES].split(7)]
    assert not so_far[0]
    assert so_far[-1]
    assert stream.push(torch.zeros(0, 5), last=True) == found[0]


def test_a_tag_is_one_piece_and_stage_2_starts_from_copies_of_any_sound():
    pieces = Pieces(PIECES, TAGS)
    text = "<laugh> the cat <cry> <cry> sat"
    assert pieces.decode(pieces.encode(text)) == text
    assert len(pieces.encode(text)) == len(pieces.encode("the cat sat")) + 3

    model = transducer()
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    model.split_any_sound()
    tags = [pieces.number_of[tag] for tag in TAGS]
    for name, expected in before.items():
        if name.startswith(("embedding", "output", "ctc_output")):
            expected[tags] = expected[pieces.number_of[ANY_SOUND]].clone()
        assert torch.equal(model.state_dict()[name], expected)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_the_paper_preset_takes_a_training_step(device, tmp_path, monkeypatch):
    monkeypatch.setattr(Training, "_save", lambda self, history: None)
    model = transducer(PRESETS["paper"].size, 80, PRESETS["paper"].joint_dims, frame_rate=100)
    assert 190e6 < sum(weight.numel() for weight in model.parameters()) < 215e6
    batch, before = Batch.of([{FRAMES: torch.randn(60, 80)}], ["a cat <cry>"]), model.entry.weight.clone()
    step = Training(
        model, Recipe(1, 1, 1e-4), lambda _: [[0]], lambda _: batch, float, tmp_path, 0, torch.device(device)
    )
    assert np.isfinite(step.run().losses[0])
    assert not torch.equal(model.entry.weight.cpu(), before)
