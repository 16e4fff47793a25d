"""Each encoder family on the device, as `extract` runs it, against float32 on the CPU."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from turnprobe.extract.devices import half_types
from turnprobe.extract.encoders.fidelity import Check
from turnprobe.extract.encoders.loading import FAMILIES
from turnprobe.extract.encoders.precision import Precision
from turnprobe.extract.encoders.protocol import Encoder, Options
from turnprobe.extract.encoders.runner import CutAudio, Runner
from turnprobe.extract.encoders.zipformer.encoder import Zipformer
from turnprobe.pipelines.device_checks.outcome import Outcome, timed
from turnprobe.pipelines.device_checks.random_models import random_model, random_zipformer

# One of each way through our code. The other designs take the same way as one of these.
DESIGNS = (
    "whisper", "wav2vec2", "hubert-large", "wavlm", "data2vec", "conformer", "w2v-bert", "parakeet", "nemotron", "mimi",
    "zipformer",
)  # fmt: skip

_LEAST_COSINE = {"float32": 0.99999, "float16": 0.9999, "bfloat16": 0.995}  # of any cut in any layer
_CHECKED_SECONDS = (2.9, 1.7, 1.0, 0.3)  # So unlike that most of the batch is padding.
_TIMED_ON_A_GPU = 64


def check_encoder(design: str, device: torch.device) -> Iterator[Outcome]:
    on_cpu = device.type == "cpu"
    encoder = _random_encoder(design, 32 if on_cpu else 256)
    checked = _noises(np.array(_CHECKED_SECONDS), encoder.sample_rate)
    raced = checked if on_cpu else _noises(np.linspace(2, 8, _TIMED_ON_A_GPU), encoder.sample_rate)
    with Runner(encoder, encoder.layers, device, cores=torch.get_num_threads(), lanes=1) as runner:
        check = Check(runner, checked)
        for dtype in _LEAST_COSINE if on_cpu else ("float32", *half_types(device)):
            cosine = float(1 - check.errors_at(Precision(dtype))[0].max())
            _, seconds = timed(lambda: list(runner.encode([raced])))
            runner.release()
            plain_loop = partial(_plain_loop, encoder, device=device, dtype=getattr(torch, dtype))
            plain_loop(checked[-1:])
            _, plain_seconds = timed(partial(plain_loop, raced))
            yield Outcome(design, dtype, cosine >= _LEAST_COSINE[dtype], cosine, seconds, plain_seconds)


def _random_encoder(design: str, width: int) -> Encoder:
    if design == "zipformer":
        return Zipformer(random_zipformer(width), Options({}))
    model, extractor = random_model(design, width)
    return FAMILIES[model.config.model_type](model.eval().requires_grad_(False), extractor, Options({}))


def _noises(lengths: np.ndarray, rate: int) -> list[CutAudio]:
    """Noise that swells and fades like syllables, so that no frame is like its neighbours."""
    rng, cuts = np.random.default_rng(0), []
    for row, seconds in enumerate(lengths):
        times = np.arange(round(seconds * rate)) / rate
        cuts.append((row, (rng.normal(0, 0.1, len(times)) * np.sin(11 * times + row)).astype(np.float32), seconds))
    return cuts


def _plain_loop(encoder: Encoder, cuts: list[CutAudio], device: torch.device, dtype: torch.dtype) -> None:
    encoder.model.to(device)
    half = dtype != torch.float32
    with torch.inference_mode(), torch.autocast(device.type, dtype if half else None, enabled=half):
        for _, samples, _ in cuts:
            for states in encoder.reference(samples).values():
                states.half().cpu()
