"""`turnprobe extract` against a plain loop, each as a whole command from its start to its last write.

The loop is handed the cuts as WAVs. Ours also finds the cuts, checks its precision, and computes fbank and prosody.
The baseline is the quicker of float32 and autocast, if the device is quick at autocast and it keeps our fidelity.
Both use a GPU if there is one, and then the whole corpus.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import torch
from huggingface_hub import snapshot_download
from transformers import AutoConfig

from benchmarks.timing import WORK, Race, corpus, timed
from turnprobe import pipelines
from turnprobe.extract import Cache
from turnprobe.extract.devices import choose_device, half_types
from turnprobe.extract.encoders.precision import PROMISED_COSINE
from turnprobe.extract.frames import Floats, Timing, frame_at, pool_mean
from turnprobe.extract.vad import speech_spans

WHISPER, WAV2VEC2, MIMI = "openai/whisper-small", "facebook/wav2vec2-base-960h", "kyutai/mimi"
WHOLE = 100_000

_TIMINGS = {"whisper": Timing(50, 0), "wav2vec2": Timing(50, 12.5), "mimi": Timing(25, 20)}
_END_FRAMES = frame_at(0.2)


def races() -> Iterator[Race]:
    for name in (WHISPER, WAV2VEC2, MIMI):
        snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    if torch.cuda.is_available():
        yield from (race(name, corpus(), WHOLE, 5) for name in (WHISPER, WAV2VEC2, MIMI))
        return
    has_bfloat16 = bool(half_types(torch.device("cpu")))
    yield race(WHISPER, corpus(), 160, 5 if has_bfloat16 else 3)
    if (calls := corpus().with_name("calls")).is_dir():
        yield from (race(WHISPER, source, WHOLE, 3.5 if has_bfloat16 else 2) for source in (calls, gated(calls)))
    yield from (race(name, corpus(), 500, 2.5 if has_bfloat16 else 1) for name in (WAV2VEC2, MIMI))


def gated(calls: Path) -> Path:
    """Return a copy with digital silence wherever the VAD hears no speech, as a noise gate leaves it."""
    folder = shutil.copytree(calls, WORK / "gated-calls", dirs_exist_ok=True, copy_function=shutil.copyfile)
    for path in folder.glob("*.flac"):
        samples, rate = soundfile.read(path, dtype="float32")
        kept = np.zeros_like(samples)
        for channel in range(samples.shape[1]):
            for start, end in speech_spans(samples[:, channel], rate):
                stretch = np.s_[round(start * rate) : round(end * rate), channel]
                kept[stretch] = samples[stretch]
        soundfile.write(path, kept, rate)
    return folder


def race(model: str, source: Path, count: int, target: float) -> Race:
    """`model` is a name on the hub, or a folder."""
    stream, timing = Path(model).name, _TIMINGS[AutoConfig.from_pretrained(model).model_type]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        cuts = pipelines.cuts(source, audio=scratch / "wavs", limit=count)
        loop = [sys.executable, "-m", "benchmarks.plain_extraction", model, scratch / "wavs"]
        precisions = ["float32", "autocast"] if half_types(choose_device(None)) else ["float32"]
        theirs = {precision: _seconds([*loop, scratch / precision, precision]) for precision in precisions}
        extract = [Path(sys.executable).with_name("turnprobe"), "extract", source, scratch / "run"]
        ours = _seconds([*extract, "--encoder", model, "--limit", str(count)])

        cache = Cache.open(scratch / "run")
        frames = dict(zip(cuts["cut"], cache.cuts.set_index("cut").loc[cuts["cut"], "frames"], strict=True))

        def saved(precision: str, cut: str) -> Floats:
            layers = np.load(scratch / precision / f"{cut}.npy").astype(np.float32)
            return np.stack([pool_mean(layer, timing, frames[cut]) for layer in layers])

        def cosines(states: Callable[[str], Floats]) -> Floats:
            """Return (cuts, whole or end, layers)."""
            pairs = (map(torch.from_numpy, (states(cut), saved("float32", cut))) for cut in frames)
            by_frame = (torch.cosine_similarity(*pair, dim=2).numpy() for pair in pairs)
            return np.array([(cut.mean(axis=1), cut[:, -_END_FRAMES:].mean(axis=1)) for cut in by_frame])

        found = cosines(lambda cut: np.stack([cache.read(stream, layer, cut) for layer in cache.layers(stream)]))
        notes = [cache.settings(stream)["precision"], _fidelity("whole", found[:, 0]), _fidelity("ends", found[:, 1])]
        notes += [f"{precision} loop {seconds:.1f} s" for precision, seconds in theirs.items()]
        if "autocast" in theirs and cosines(partial(saved, "autocast"))[:, 0].mean(axis=0).min() < PROMISED_COSINE:
            del theirs["autocast"]
    best = min(theirs, key=theirs.__getitem__)
    title = f"extract {stream}, {len(cuts)} of {source.name}"
    return Race(title, f"transformers, {best}", theirs[best], ours, target, "; ".join(notes))


def _seconds(command: list[str | Path]) -> float:
    return timed(partial(subprocess.run, command, check=True))[0]


def _fidelity(name: str, cosines: Floats) -> str:
    return f"{name}: cosine {cosines.mean(axis=0).min():.5f} in the worst layer, {cosines.min():.4f} in the worst cut"
