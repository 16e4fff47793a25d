"""The record of a stream: what kind it is, what made it, and how its frames are timed."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from enum import StrEnum
from typing import Any

from turnprobe.extract.cache.layout import BASE_COLUMNS

# A value for each column or frame, which a manifest or a saved model does not need.
_BULKY = ("columns", "delays")


class Kind(StrEnum):
    BASE = "base"  # computed by turnprobe from the audio, such as fbank
    ENCODER = "encoder"
    PROSODY_ENCODER = "prosody_encoder"  # trained by `film` on this run
    WORDS = "words"  # a language model over the words said so far
    IMPORTED = "imported"


@dataclass(frozen=True)
class Stream:
    """A field that does not apply to a kind of stream keeps its default."""

    name: str
    kind: Kind
    id: str = ""  # a digest of all that went into it, by which results know it from another of its name
    layers: list[str] = field(default_factory=list)  # all that it could hold, shallowest first
    cached_layers: list[str] = field(default_factory=list)
    columns: list[str] | None = None

    # Timing
    frame_rates: dict[str, float] | None = None  # by layer, where that is not 25 Hz
    delays: dict[str, list[int] | None] | None = None  # by layer, as `Timing.delays`; None if it does not stream
    sample_rate: int | None = None  # that an encoder takes; None is 16 kHz
    resampling_ms: float | None = None  # how far ahead resampling to that reads, which `delays` allow for
    lookahead_ms: float | None = None  # as an import stated it

    # Origin
    pitch_range: dict[str, float] | None = None
    imported_from: str | None = None
    source_frame_rate: float | None = None
    offset_ms: float | None = None
    spec: str = ""  # where the encoder is
    encoder: str = ""  # what it is: a hub name, or the signature of its files
    model_digest: str | None = None  # of all bytes of a local model, or of a `python:` encoder's module
    revision: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    given_options: list[str] = field(default_factory=list)
    requested_precision: str = "auto"
    architecture: str | None = None
    tuned_on: dict[str, Any] | None = None
    agreement: dict[str, float] | None = None  # of a prosody encoder with its targets
    aligner: str | None = None  # a digest of the model that timed the words, if the corpus did not
    made_from: str | None = None  # in an audit, the id of the stream that is audited

    # How an encoder ran
    device: str | None = None
    precision: str | None = None
    float32_parts: list[str] | None = None
    padding_step: int | None = None  # between the computed positions of Whisper's padding; None if all are
    cosine: float | None = None
    checked_against: str | None = None
    versions: dict[str, str] | None = None
    seconds: float | None = None

    @classmethod
    def read(cls, name: str, attributes: Mapping[str, Any]) -> "Stream":
        known = {entry.name: attributes[entry.name] for entry in fields(cls) if entry.name in attributes}
        known["name"], known["kind"] = name, Kind(attributes.get("kind") or _unrecorded_kind(name, attributes))
        return cls(**known)

    @property
    def has_encoder(self) -> bool:
        return self.kind in (Kind.ENCODER, Kind.PROSODY_ENCODER)

    def attributes(self) -> dict[str, Any]:
        """Return what `read` takes."""
        unused = ["name"]
        if not (self.has_encoder or self.kind == Kind.WORDS):
            unused += ["spec", "encoder", "revision", "options", "given_options", "requested_precision"]
        recorded = {name: value for name, value in asdict(self).items() if value is not None or name == "revision"}
        return {name: value for name, value in recorded.items() if name not in unused} | {"kind": self.kind.value}

    def summary(self) -> dict[str, Any]:
        return {name: value for name, value in self.attributes().items() if name not in _BULKY}


def _unrecorded_kind(name: str, attributes: Mapping[str, Any]) -> Kind:
    """Format version 1 does not require a kind."""
    if name in BASE_COLUMNS:
        return Kind.BASE
    if "agreement" in attributes:
        return Kind.PROSODY_ENCODER
    return Kind.ENCODER if "spec" in attributes else Kind.IMPORTED
