"""From `[NAME=]SPEC` to a stream's name and the identity of its model."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turnprobe.extract.audio import file_signature
from turnprobe.extract.cache.reading import check_stream_name
from turnprobe.extract.errors import UserError
from turnprobe.pipelines.run.files import PathLike, as_path, checksum_of, one_or_more

if TYPE_CHECKING:
    from turnprobe.extract.encoders.protocol import Encoder, Options

_MODEL_SUFFIXES = (".safetensors", ".bin")
_MODEL_SETTINGS = ("config.json", "preprocessor_config.json")


@dataclass(frozen=True)
class EncoderSpec:
    name: str
    kind: str  # its prefixes, such as "random:zipformer:"
    location: str

    @classmethod
    def parse(cls, spec: PathLike) -> "EncoderSpec":
        name, named, source = str(spec).partition("=")
        if not named or "/" in name or ":" in name:
            name, source = "", str(spec)
        kind, location = re.fullmatch(r"((?:random:)?(?:zipformer:|python:)?)(.*)", source, re.DOTALL).groups()  # type: ignore[union-attr]
        is_file = kind.endswith("zipformer:")
        last_part = location.rpartition(":")[2] if kind.endswith("python:") else as_path(location).absolute().name
        if not kind.endswith("python:") and (as_path(location).is_file() if is_file else as_path(location).is_dir()):
            location = str(as_path(location).absolute())
        elif location.startswith((".", "/", "~")) or not location:
            wanted = "file" if is_file else "folder"
            raise UserError(
                f"The encoder {location} is not a {wanted}. Give a model's {wanted} or its Hugging Face name."
            )
        # Random weights must never pass for the trained ones in a table.
        name = name or "random-" * kind.startswith("random:") + last_part
        check_stream_name(name)
        return cls(name, kind, location)

    @property
    def source(self) -> str:
        return self.kind + self.location

    def load(self, options: "Options") -> tuple["Encoder", str | None]:
        """Return the encoder, and its revision on the hub."""
        from turnprobe.extract.encoders.loading import load_encoder
        from turnprobe.pipelines.asr.saved_models import PROSODY_ENCODER, kind_in, load_model
        from turnprobe.recognizers.prosody_encoder import FrozenProsodyEncoder

        if self.kind or kind_in(Path(self.location)) != PROSODY_ENCODER:
            return load_encoder(self.source, options)
        return FrozenProsodyEncoder(load_model(Path(self.location))[0]), None

    def identity(self) -> str:
        """Name a hub model by its name, and a local one by its contents, so that it can move but not change."""
        path = Path(self.location)
        if not path.is_absolute():
            return self.source
        inside = (own for own in path.glob("*") if own.suffix in _MODEL_SUFFIXES or own.name in _MODEL_SETTINGS)
        signatures = sorted(map(file_signature, [path] if path.is_file() else inside))
        return f"{self.kind}local files of checksum {checksum_of(signatures)}"


def parse_options(options: Mapping[str, Any] | Iterable[str] | str | None) -> dict[str, Any]:
    """Read KEY=VALUE pairs. A value that is JSON, such as a number, is taken as that."""
    if isinstance(options, Mapping):
        return dict(options)
    parsed = {}
    for pair in [options] if isinstance(options, str) else options or ():
        key, separated, value = pair.partition("=")
        if not key or not separated:
            raise UserError(f"--encoder-option {pair} is not of the form KEY=VALUE, as in window=10.")
        try:
            parsed[key] = json.loads(value)
        except ValueError:
            parsed[key] = value
    return parsed


def parse_specs(specs: PathLike | Iterable[PathLike]) -> list[EncoderSpec]:
    by_name: dict[str, EncoderSpec] = {}
    for spec in map(EncoderSpec.parse, one_or_more(specs)):
        if (first := by_name.setdefault(spec.name.casefold(), spec)) != spec:
            raise UserError(
                f"{first.source} and {spec.source} would both be named {spec.name}. Name one, as in NAME=SPEC."
            )
    return list(by_name.values())
