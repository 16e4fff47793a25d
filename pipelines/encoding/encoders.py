"""What is asked of each encoder of a command, and what of that a cache lacks."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from turnprobe.extract.cache.layout import ASR
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.cache.stream import Kind, Stream
from turnprobe.extract.digests import FileDigests, digest_of
from turnprobe.extract.encoders.specs import EncoderSpec
from turnprobe.extract.encoders.tuning_record import architecture, read_record
from turnprobe.extract.errors import UserError
from turnprobe.pipelines.console import say
from turnprobe.pipelines.encoding.specs import load_spec
from turnprobe.pipelines.encoding.words import PendingWords
from turnprobe.pipelines.run.guard import first_difference, require_same

if TYPE_CHECKING:
    from turnprobe.extract.encoders.protocol import Encoder, Options

_REMEDY = "Name this one differently, as in NAME=SPEC, or pass --overwrite to replace it."


@dataclass(frozen=True)
class EncodeOptions:
    """What one command asks of each of its encoders."""

    layers: list[str]
    precision: str
    device: str | None
    options: dict[str, Any]
    task: str


@dataclass(frozen=True)
class NamedModel:
    """An encoder of the command, with what its files hold now."""

    spec: EncoderSpec
    identity: str
    digest: str | None

    @classmethod
    def of(cls, spec: EncoderSpec, digests: FileDigests) -> "NamedModel":
        return cls(spec, spec.identity(), spec.digest(digests))


@dataclass(frozen=True)
class PendingEncoder:
    """An encoder with work left to do, loaded and checked."""

    stream: Stream
    encoder: "Encoder"
    layers: list[str]
    is_new: bool


Pending = PendingEncoder | PendingWords


def pending_encoders(
    cache: Cache | None, models: list[NamedModel], asked: EncodeOptions, damaged: set[str], beside: list[Stream]
) -> list[Pending]:
    """Load the encoders that `cache` lacks something of. `beside` are the streams that they will share a run with."""
    pending: list[Pending] = []
    streams = {}
    for model in models:
        name = model.spec.name
        held = _with_implied_padding(cache.stream(name), asked) if cache and cache.holds(name) else None
        if held:
            _require_same_model(held, model, asked)
            streams[name] = held
        if not (cache and held and name not in damaged and _is_complete(cache, held, model.spec, asked)):
            pending.append((_loaded_words if model.spec.is_text else _loaded)(model, asked, held))
            streams[name] = pending[-1].stream
    known = sorted({option for stream in streams.values() for option in stream.options})
    if unknown := [option for option in asked.options if option not in known]:
        raise UserError(
            f"No encoder of this command has the option {unknown[0]}. They have: {', '.join(known) or 'none'}."
        )
    if asked.task == ASR and asked.precision == "auto":
        together = {stream.name: stream for stream in beside} | streams
        pending = [_kept_subtractable(one, list(together.values())) for one in pending]
    return pending


def _with_implied_padding(held: Stream, asked: EncodeOptions) -> Stream:
    """A Whisper that began with all its padding goes on so, which agrees with either value of `padding`."""
    if "window" not in held.options or "python:" in held.encoder or held.padding_step:
        return held
    padding = "exact" if asked.options.get("padding") == "exact" else "auto"
    return replace(held, options=held.options | {"padding": padding})


def _kept_subtractable(pending: Pending, streams: list[Stream]) -> Pending:
    """Half precision would swamp the difference between a fine-tuned model and its original, which `delta` takes."""
    stream = pending.stream
    has_sibling = stream.architecture and sum(other.architecture == stream.architecture for other in streams) > 1
    if not pending.is_new or not (stream.tuned_on or has_sibling):
        return pending
    say(f"{stream.name} stays in float32, so that `delta` can subtract it. --precision overrules this.")
    return replace(pending, stream=replace(stream, requested_precision="float32"))


def _require_same_model(held: Stream, model: NamedModel, asked: EncodeOptions) -> None:
    was = {"encoder": held.encoder or None, "precision": held.requested_precision}
    now: dict[str, Any] = {"encoder": model.identity}
    if held.model_digest and model.digest:
        was["encoder files of digest"], now["encoder files of digest"] = held.model_digest, model.digest
    if asked.precision != "auto" and not model.spec.is_text:
        now["precision"] = asked.precision
    require_same(was, now, f"The stream {held.name} was extracted", _REMEDY)


def _is_complete(cache: Cache, held: Stream, spec: EncoderSpec, asked: EncodeOptions) -> bool:
    """Say whether all that is asked is cached, as far as that can be told without loading the model."""
    if first_difference(held.options, asked.options) or not set(held.given_options) <= set(asked.options):
        return False
    if spec.is_code and set(asked.options) - set(held.options):  # It may take an option that it was not given before.
        return False
    return set(asked.layers or held.layers) <= set(cache.finished_layers(held.name))


def _loaded(model: NamedModel, asked: EncodeOptions, held: Stream | None) -> PendingEncoder:
    from turnprobe.extract.devices import choose_device
    from turnprobe.extract.encoders.protocol import Options

    choose_device(asked.device)
    spec, options = model.spec, Options(asked.options)
    encoder, revision = load_spec(spec, options)
    layers, stream = (
        _layers_asked(asked, spec, encoder.layers),
        _stream(model, encoder.layers, revision, options, asked.options, held),
    )
    if not held:
        config = getattr(encoder.model, "config", None) if spec.kind in ("", "random:") else None
        family = architecture(config) if config else None
        stream = replace(stream, requested_precision=asked.precision, architecture=family, tuned_on=_tuned_on(spec))
    return PendingEncoder(stream, encoder, layers, is_new=not held)


def _loaded_words(model: NamedModel, asked: EncodeOptions, held: Stream | None) -> PendingWords:
    from turnprobe.extract.devices import choose_device
    from turnprobe.extract.encoders.alignment import Aligner
    from turnprobe.extract.encoders.protocol import Options
    from turnprobe.extract.encoders.words import LanguageModel

    if asked.task == ASR:
        raise UserError(f"{model.spec.source} reads the words that an ASR run is to find. Use another --task.")
    device, options = choose_device(asked.device), Options(asked.options)
    language, aligner, aligned_by = LanguageModel(model.spec.source, options, device), None, None
    if language.aligner:
        spec = EncoderSpec.parse(f"aligner={language.aligner}")
        aligner = Aligner(spec.location, device)
        aligned_by = digest_of(spec.identity(), spec.digest(), aligner.revision)
    stream = _stream(model, language.layers, language.revision, options, asked.options, held)
    if held:
        require_same({"an aligner": held.aligner}, {"an aligner": aligned_by}, f"{held.name} was extracted", _REMEDY)
    stream = replace(stream, kind=Kind.WORDS, aligner=aligned_by, device=str(device), precision="float32")
    return PendingWords(stream, language, aligner, _layers_asked(asked, model.spec, language.layers), not held)


def _layers_asked(asked: EncodeOptions, spec: EncoderSpec, layers: list[str]) -> list[str]:
    if unknown := [layer for layer in asked.layers if layer not in layers]:
        raise UserError(f"--layers: {spec.source} has no layer {unknown[0]}. Choose from {', '.join(layers)}.")
    return [layer for layer in layers if layer in asked.layers or not asked.layers]


def _stream(
    model: NamedModel,
    layers: list[str],
    revision: str | None,
    options: "Options",
    given: dict[str, Any],
    held: Stream | None,
) -> Stream:
    """Return a new record, or the one that is `held` if it is of this very model."""
    if held:
        was, now = {"revision": held.revision, "the options": held.options}, [revision, options.used]
        require_same(was, dict(zip(was, now, strict=True)), f"The stream {held.name} was extracted", _REMEDY)
        return replace(held, spec=model.spec.source)
    return Stream(
        model.spec.name,
        Kind.ENCODER,
        layers=layers,
        spec=model.spec.source,
        encoder=model.identity,
        model_digest=model.digest,
        revision=revision,
        options=options.used,
        given_options=sorted(set(given) & set(options.used)),
    )


def _tuned_on(spec: EncoderSpec) -> dict[str, Any] | None:
    if spec.kind or not (record := read_record(spec.source)):
        return None
    seen = {name: record[name] for name in ("base", "corpus", "corpus_checksum", "hours", "speakers")}
    return seen | {"top": record["asked"]["top"]}
