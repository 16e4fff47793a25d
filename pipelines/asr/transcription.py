"""`turnprobe transcribe`: a trained model on new audio."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from turnprobe.extract.audio import Audio
from turnprobe.extract.cache.stream import Kind, Stream
from turnprobe.extract.devices import choose_device
from turnprobe.extract.encoders.live import LiveLayer, LiveReader
from turnprobe.extract.encoders.pooling import Storage
from turnprobe.extract.encoders.protocol import Encoder, Options
from turnprobe.extract.encoders.specs import EncoderSpec
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Floats
from turnprobe.extract.quiet_pieces import quiet_pieces
from turnprobe.pipelines.encoding.specs import load_spec, reload_encoder
from turnprobe.pipelines.options import PathLike, as_path, command, job_count, one_or_more
from turnprobe.pipelines.run.saved_models import DESCRIPTION, OWN_ENCODERS, PROSODY_ENCODER, kind_in, load_model
from turnprobe.pipelines.run.sources import Source
from turnprobe.recognizers.batches import Batch, Inputs
from turnprobe.recognizers.ctc import Hypothesis

InputsFrom = Callable[[Floats, int], Inputs]  # one channel and its rate
OpenReader = Callable[[list[LiveLayer], Callable[[Stream], Encoder]], LiveReader]


@command()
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
    tracks = [(file, number) for file in files for number in file.chosen_channels(channel)]
    rows = []
    with ExitStack() as readers, torch.inference_mode():

        def open_reader(layers: list[LiveLayer], load_encoder: Callable[[Stream], Encoder]) -> LiveReader:
            storage = Storage(own_rates=True, exact=True)
            return readers.enter_context(LiveReader(layers, load_encoder, chosen, job_count(jobs), storage))

        recognizer, inputs_from = _load(model, open_reader)
        if streaming and not hasattr(recognizer, "decode_streaming"):
            raise UserError(f"{model} is not a transducer, so it cannot stream. Leave out --streaming.")
        decode = recognizer.to(chosen).decode_streaming if streaming else recognizer.to(chosen).decode
        for file, number in tracks:
            found = []
            for start, samples in quiet_pieces(file, number):
                batch = Batch.of([inputs_from(samples, file.rate)])
                found.append((start, decode(batch.to(chosen))[0]))
            rows.append((str(file.path), number, *_joined(found, times)))
    return pd.DataFrame(rows, columns=["audio", "channel", "text", "tag_times"])


def _joined(found: list[tuple[float, Hypothesis]], times: bool) -> tuple[str, list[tuple[str, float]]]:
    tag_times = [(tag, round(start + time, 2)) for start, hypothesis in found for tag, time in hypothesis.tag_times]
    words = " ".join(hypothesis.text for _, hypothesis in found).split()
    if times:
        timed, tags = iter(tag_times), dict(tag_times)
        words = [f"{word[:-1]}@{next(timed)[1]:.2f}>" if word in tags else word for word in words]
    return " ".join(words), tag_times


def _load(model: PathLike, open_reader: OpenReader) -> tuple[Any, InputsFrom]:
    folder = as_path(model)
    if kind_in(folder) in (None, PROSODY_ENCODER):
        if folder.is_dir() and not (folder / "config.json").is_file():
            inside = sorted(path.parent for path in folder.rglob(f"*-seed*/{DESCRIPTION}"))
            raise UserError(
                f"{folder} is not a recogniser. Give one such as {inside[0] if inside else 'RUN/models/…'}."
            )
        return _load_transformers(EncoderSpec.parse(model), open_reader)
    recognizer, described = load_model(folder)
    sources = {name: Source(**saved) for name, saved in described["inputs"].items()}
    streams = {name: _saved_stream(folder, name, settings) for name, settings in described["streams"].items()}
    layers = [LiveLayer(streams[source.stream], source.layer) for source in sources.values()]
    reader = open_reader(layers, reload_encoder)

    def inputs_from(native: Floats, rate: int) -> Inputs:
        frames = dict(zip(sources, reader.read(native, rate, len(native) / rate), strict=True))
        inputs = {name: torch.tensor(source.picked(frames[name])).float() for name, source in sources.items()}
        # With no other utterance to borrow from, this one's own frames come backwards.
        return inputs | {name: inputs[name].flip(0) for name in described.get("borrowed", ())}

    return recognizer, inputs_from


def _saved_stream(folder: Path, name: str, settings: dict[str, Any]) -> Stream:
    """Where a model's folder holds a copy of the stream's encoder, that is the one to load."""
    stream, copy = Stream.read(name, settings), folder / OWN_ENCODERS / name
    return replace(stream, spec=str(copy.absolute())) if copy.is_dir() else stream


def _load_transformers(spec: EncoderSpec, open_reader: OpenReader) -> tuple[Any, InputsFrom]:
    from turnprobe.recognizers.tuning import BELOW, TunedEncoder

    recognizer = TunedEncoder(spec.source).eval()
    if not recognizer.has_own_head:
        raise UserError(f"{spec.source} has no CTC head. Give it one with `turnprobe finetune`.")
    encoder = load_spec(spec, Options({}))[0]
    reader = open_reader([LiveLayer(Stream(spec.name, Kind.ENCODER), encoder.layers[-1])], lambda _: encoder)

    def inputs_from(native: Floats, rate: int) -> Inputs:
        (frames,) = reader.read(native, rate, len(native) / rate)
        return {BELOW: torch.tensor(frames)}

    return recognizer, inputs_from
