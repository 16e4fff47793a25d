"""From `[NAME=]SPEC` to a stream's name and the identity of its model."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turnprobe.extract.cache.reading import check_stream_name
from turnprobe.extract.digests import FileDigests, checksum_of, digest_of, file_signature
from turnprobe.extract.encoders.user_modules import module_files
from turnprobe.extract.encoders.weight_files import weight_files
from turnprobe.extract.errors import UserError

_MODEL_SETTINGS = ("config.json", "preprocessor_config.json")


@dataclass(frozen=True)
class EncoderSpec:
    name: str
    kind: str  # its prefixes, such as "random:zipformer:"
    location: str

    @classmethod
    def parse(cls, spec: str | os.PathLike[str]) -> "EncoderSpec":
        name, named, source = str(spec).partition("=")
        if not named or "/" in name or ":" in name:
            name, source = "", str(spec)
        kind, location = re.fullmatch(r"((?:random:)?(?:zipformer:|python:|text:)?)(.*)", source, re.DOTALL).groups()  # type: ignore[union-attr]
        is_file, is_code, path = kind.endswith("zipformer:"), kind.endswith("python:"), Path(location).expanduser()
        last_part = location.rpartition(":")[2] if is_code else path.absolute().name
        if not is_code and (path.is_file() if is_file else path.is_dir()):
            location = str(path.absolute())
        elif location.startswith((".", "/", "~")) or not location:
            wanted = "file" if is_file else "folder"
            raise UserError(
                f"The encoder {location} is not a {wanted}. Give a model's {wanted} or its Hugging Face name."
            )
        if not name:  # Random weights must never pass for the trained ones in a table.
            name = f"random-{last_part}" if kind.startswith("random:") else last_part
        check_stream_name(name)
        return cls(name, kind, location)

    @property
    def source(self) -> str:
        return self.kind + self.location

    @property
    def is_code(self) -> bool:
        return self.kind.endswith("python:")

    @property
    def is_text(self) -> bool:
        return self.kind.endswith("text:")

    def identity(self) -> str:
        """Name a hub model by its name, and a local one by its contents, so that it can move."""
        if not Path(self.location).is_absolute():
            return self.source
        return f"{self.kind}local files of checksum {checksum_of(sorted(map(file_signature, self._files())))}"

    def digest(self, digests: FileDigests | None = None) -> str | None:
        """Digest all bytes of a local model, or of the module that holds a `python:` encoder."""
        files = self._files()
        return digest_of((digests or FileDigests()).of(files)) if files else None

    def _files(self) -> list[Path]:
        if self.is_code:
            return module_files(self.location.partition(":")[0])
        if not (path := Path(self.location)).is_absolute():
            return []
        if path.is_file():
            return [path]
        return sorted([*weight_files(path), *(file for file in path.glob("*") if file.name in _MODEL_SETTINGS)])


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


def parse_specs(specs: Iterable[str | os.PathLike[str]]) -> list[EncoderSpec]:
    by_name: dict[str, EncoderSpec] = {}
    for spec in map(EncoderSpec.parse, specs):
        if (first := by_name.setdefault(spec.name.casefold(), spec)) != spec:
            raise UserError(
                f"{first.source} and {spec.source} would both be named {spec.name}. Name one, as in NAME=SPEC."
            )
    return list(by_name.values())
