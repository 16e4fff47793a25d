"""`turnprobe transcribe`: a trained model on new audio."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd
import torch

from turnprobe.extract.audio import Audio, at_model_rate
from turnprobe.extract.cache.layout import BASE_STREAMS
from turnprobe.extract.encoders.precision import Precision, choose_device
from turnprobe.extract.encoders.protocol import Encoder, Options
from turnprobe.extract.encoders.runner import Runner, Storage
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import FRAME_RATE, Floats, sample_at
from turnprobe.extract.preparation import base_streams
from turnprobe.extract.prosody.names import PitchRange
from turnprobe.pipelines.asr.saved_models import DESCRIPTION, OWN_ENCODERS, PROSODY_ENCODER, kind_in, load_model
from turnprobe.pipelines.encoding.encoders import reload_encoder
from turnprobe.pipelines.encoding.specs import EncoderSpec
from turnprobe.pipelines.options import job_count
from turnprobe.pipelines.run.files import PathLike, as_path, one_or_more
from turnprobe.pipelines.run.sources import Source
from turnprobe.recognizers.batches import Batch, Inputs
from turnprobe.recognizers.ctc import Hypothesis

Reader = Callable[[Floats, int], Inputs]  # from one channel and its rate
Starter = Callable[[Encoder, list[str]], Runner]

_PIECE_SECONDS = (10, 20)
_QUIET_SECONDS = 0.2


def transcribe(
    model: PathLike,
    audio: PathLike | Iterable[PathLike],
    *,
    channel: int | None = None,
    times: bool = False,
    streaming: bool = False,
    device: str | None = None,
    jobs: int | None = None,
) -> pd.DataFrame:
    """Return `audio`, `channel`, `text` and `tag_times` for each channel of each file."""
    files, chosen = [Audio.open(as_path(path)) for path in one_or_more(audio)], choose_device(device)
    tracks = [(file, own) for file in files for own in file.chosen_channels(channel)]
    rows = []
    with ExitStack() as runners, torch.inference_mode():

        def start(encoder: Encoder, layers: list[str]) -> Runner:
            runner = Runner(encoder, layers, chosen, job_count(jobs), Storage(own_rates=True, exact=True), lanes=1)
            runners.enter_context(runner).use(Precision())
            return runner

        recognizer, read = _load(model, start)
        if streaming and not hasattr(recognizer, "decode_streaming"):
            raise UserError(f"{model} is not a transducer, so it cannot stream. Leave out --streaming.")
        decode = recognizer.to(chosen).decode_streaming if streaming else recognizer.to(chosen).decode
        for file, own in tracks:
            batches = ((time, Batch.of([read(samples, file.rate)])) for time, samples in _pieces(file, own))
            found = [(time, decode(batch.to(chosen))[0]) for time, batch in batches]
            rows.append((str(file.path), own, *_joined(found, times)))
    return pd.DataFrame(rows, columns=["audio", "channel", "text", "tag_times"])


def _pieces(audio: Audio, channel: int) -> Iterator[tuple[float, Floats]]:
    """Cut long audio at its quietest moments, into pieces like the utterances that a model learned from."""
    start, (shortest, longest) = 0.0, _PIECE_SECONDS
    while audio.duration - start >= 1 / FRAME_RATE:
        samples = audio.read(start, start + longest)[:, channel]
        if audio.duration - start > longest:
            size = sample_at(_QUIET_SECONDS, audio.rate)
            late = samples[shortest * audio.rate :]
            levels = np.square(late[: len(late) // size * size]).reshape(-1, size).mean(axis=1)
            samples = samples[: shortest * audio.rate + levels.argmin() * size + size // 2]
        yield start, samples
        start += len(samples) / audio.rate


def _joined(found: list[tuple[float, Hypothesis]], times: bool) -> tuple[str, list[tuple[str, float]]]:
    tag_times = [(tag, round(start + time, 2)) for start, own in found for tag, time in own.tag_times]
    words, timed, tags = " ".join(own.text for _, own in found).split(), iter(tag_times), dict(tag_times)
    if times:
        words = [f"{word[:-1]}@{next(timed)[1]:.2f}>" if word in tags else word for word in words]
    return " ".join(words), tag_times


def _load(model: PathLike, start: Starter) -> tuple[Any, Reader]:
    folder = as_path(model)
    if kind_in(folder) in (None, PROSODY_ENCODER):
        if folder.is_dir() and not (folder / "config.json").is_file():
            inside = sorted(path.parent for path in folder.rglob(f"*-seed*/{DESCRIPTION}"))
            raise UserError(
                f"{folder} is not a recogniser. Give one such as {inside[0] if inside else 'RUN/models/…'}."
            )
        return _load_transformers(EncoderSpec.parse(model), start)
    recognizer, described = load_model(folder)
    sources = {name: Source(**own) for name, own in described["inputs"].items()}
    layers = defaultdict(list)
    for source in sources.values():
        layers[source.stream].append(source.layer)
    encoders = {}
    for stream, settings in described["streams"].items():
        if stream not in BASE_STREAMS:
            if "spec" not in settings:
                raise UserError(
                    f"{folder} reads {stream}, which was imported, so turnprobe cannot compute it for new audio. "
                    "Train on a stream that `turnprobe extract` made, such as python:module:attribute."
                )
            if (copy := folder / OWN_ENCODERS / stream).is_dir():
                settings = settings | {"spec": str(copy.absolute())}
            encoders[stream] = start(reload_encoder(stream, settings), layers[stream])
    pitch = PitchRange(**described["streams"].get("prosody", {}).get("pitch_range", {}))

    def read(native: Floats, rate: int) -> Inputs:
        seconds, bases = len(native) / rate, [stream for stream in layers if stream in BASE_STREAMS]
        samples, made = base_streams(native, rate, seconds, bases, pitch, own_rates=True)
        streams = {name: {"0": frames} for name, frames in made.items()}
        streams |= {name: runner.encode_one(samples, seconds) for name, runner in encoders.items()}
        inputs = {
            name: torch.tensor(own.picked(streams[own.stream][own.layer])).float() for name, own in sources.items()
        }
        # With no other utterance to borrow from, this one's own frames come backwards.
        return inputs | {name: inputs[name].flip(0) for name in described.get("borrowed", ())}

    return recognizer, read


def _load_transformers(spec: EncoderSpec, start: Starter) -> tuple[Any, Reader]:
    from turnprobe.recognizers.tuning import BELOW, TunedEncoder

    recognizer = TunedEncoder(spec.source).eval()
    if not recognizer.has_own_head:
        raise UserError(f"{spec.source} has no CTC head. Give it one with `turnprobe finetune`.")
    encoder = spec.load(Options({}))[0]
    runner = start(encoder, encoder.layers[-1:])

    def read(native: Floats, rate: int) -> Inputs:
        (frames,) = runner.encode_one(at_model_rate(native, rate), len(native) / rate).values()
        return {BELOW: torch.tensor(frames)}

    return recognizer, read
