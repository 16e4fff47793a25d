"""From `[NAME=]SPEC` to a stream's name and the identity of its model."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from turnprobe.extract.audio import file_signature
from turnprobe.extract.cache import check_stream_name
from turnprobe.extract.errors import UserError
from turnprobe.pipelines.run_folder import PathLike, as_path

_MODEL_SUFFIXES = (".safetensors", ".bin")
_MODEL_SETTINGS = ("config.json", "preprocessor_config.json")


@dataclass(frozen=True)
class EncoderSpec:
    name: str
    source: str

    @classmethod
    def parse(cls, spec: PathLike) -> "EncoderSpec":
        text = str(spec)
        name, named, source = text.partition("=")
        if not named or "/" in name:
            name, source = "", text
        if as_path(source).is_dir():
            source = str(as_path(source))
        elif source.startswith((".", "/", "~")):
            raise UserError(f"The encoder {source} is not a folder. Give a model's folder or its Hugging Face name.")
        name = name or Path(source).absolute().name
        check_stream_name(name)
        return cls(name, source)

    def identity(self) -> str:
        """Name a hub model by its name, and a folder by its contents, so that it can move but not change."""
        if not Path(self.source).is_dir():
            return self.source
        files = [p for p in Path(self.source).iterdir() if p.suffix in _MODEL_SUFFIXES or p.name in _MODEL_SETTINGS]
        return f"a folder with checksum {zlib.crc32(repr(sorted(map(file_signature, files))).encode()):08x}"


def parse_specs(specs: PathLike | Iterable[PathLike]) -> list[EncoderSpec]:
    given = specs if isinstance(specs, Iterable) and not isinstance(specs, str) else [specs]
    by_name: dict[str, EncoderSpec] = {}
    for spec in map(EncoderSpec.parse, given):
        if (first := by_name.setdefault(spec.name.casefold(), spec)) != spec:
            raise UserError(
                f"{first.source} and {spec.source} would both be named {spec.name}. Name one, as in NAME=SPEC."
            )
    return list(by_name.values())
