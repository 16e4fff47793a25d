"""Loading the encoder that a spec names, or the very one that made a stream."""

from pathlib import Path
from typing import TYPE_CHECKING

from turnprobe.extract.cache.stream import Stream
from turnprobe.extract.digests import FileDigests
from turnprobe.extract.encoders.specs import EncoderSpec
from turnprobe.extract.errors import UserError
from turnprobe.pipelines.run.saved_models import PROSODY_ENCODER, kind_in, load_model

if TYPE_CHECKING:
    from turnprobe.extract.encoders.protocol import Encoder, Options


def load_spec(spec: EncoderSpec, options: "Options") -> tuple["Encoder", str | None]:
    """Return the encoder, and its revision on the hub."""
    from turnprobe.extract.encoders.loading import load_encoder
    from turnprobe.recognizers.frozen_prosody_encoder import FrozenProsodyEncoder

    if spec.kind or kind_in(Path(spec.location)) != PROSODY_ENCODER:
        return load_encoder(spec.source, options)
    return FrozenProsodyEncoder(load_model(Path(spec.location))[0]), None


def holds_model(spec: EncoderSpec, stream: Stream, digests: FileDigests | None = None) -> bool:
    """Say whether a spec's files are the ones that made a stream."""
    if spec.identity() != stream.encoder:
        return False
    return stream.model_digest is None or spec.digest(digests) in (stream.model_digest, None)


def unchanged_spec(stream: Stream, digests: FileDigests | None = None) -> EncoderSpec:
    spec = EncoderSpec.parse(f"{stream.name}={stream.spec}")
    if not holds_model(spec, stream, digests):
        raise _changed(stream)
    return spec


def reload_encoder(stream: Stream, digests: FileDigests | None = None) -> "Encoder":
    from turnprobe.extract.encoders.protocol import Options

    encoder, revision = load_spec(unchanged_spec(stream, digests), Options(stream.options))
    if revision != stream.revision:
        raise _changed(stream)
    return encoder


def _changed(stream: Stream) -> UserError:
    return UserError(
        f"{stream.spec} has changed since {stream.name} was extracted. Restore it, or extract with --overwrite."
    )
