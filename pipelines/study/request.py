"""From `probe`'s options to the layers, detectors and collars that each part runs on."""

from dataclasses import dataclass

import pandas as pd

from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.errors import UserError
from turnprobe.pipelines.options import Names, listed, require_choice
from turnprobe.pipelines.run.sources import Source, stream_named
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.comparison import DETECTORS
from turnprobe.probes.targets.turn_ends import AFTER

PARTS = ("curve", "audit", "baselines", "reconstruction", "features", "selection", "similarity")

_PARTS_OF_ANY_TARGET = ("curve", "audit", "baselines", "features")
_WIDEST_COLLAR = 100
_MOST_GROUPS = 30


@dataclass(frozen=True)
class Request:
    """What was asked for. An empty list means that the option was not given."""

    only: list[str]
    encoders: list[str]
    layer_names: list[str]
    detectors: list[str]
    collars: list[str]
    layers: list[Source]
    added: list[Source]
    by: list[str]
    all_collars: tuple[str, ...]  # the target's, with its main one first
    usual_parts: tuple[str, ...]

    @classmethod
    def read(
        cls,
        study: Study,
        only: Names = None,
        encoders: Names = None,
        layers: Names = None,
        detectors: Names = None,
        collars: Names = None,
        add: Names = None,
        by: Names = None,
    ) -> "Request":
        for option, values, choices in (("only", only, PARTS), ("detector", detectors, DETECTORS)):
            for value in listed(values):
                require_choice(option, value, choices)
        state, target = study.state, study.design.target
        if listed(collars) and not target.labels_under:
            raise UserError("--collar is for turn ends, and this target has none. Leave it out.")
        if "selection" in listed(only) and target.class_count != 2:
            raise UserError("The selectors need labels of two classes. `--only features` tries each feature by itself.")
        return cls(
            only=listed(only),
            encoders=listed(encoders),
            layer_names=listed(layers),
            detectors=listed(detectors),
            collars=list(dict.fromkeys(map(_collar, listed(collars)))),
            added=[Source.parse(state.cache, text) for text in listed(add) or ["prosody"]],
            layers=_layers(state.cache, listed(encoders), listed(layers)),
            by=_group_columns(state.cuts, listed(by)),
            all_collars=target.collars,
            usual_parts=PARTS if study.settings.predicted.is_default else _PARTS_OF_ANY_TARGET,
        )

    def parts(self) -> list[str]:
        return [part for part in PARTS if part in (self.only or self.usual_parts)]

    def curve_settings(self) -> list[tuple[str, str]]:
        """Return (detector, collar) pairs. The MLP checks capacity at the main collar, unless asked for another."""
        collars = {"logistic": self.collars or list(self.all_collars), "mlp": self.collars}
        if not (self.detectors and self.collars):
            collars["mlp"] = [collar for collar in collars["logistic"] if collar == self.all_collars[0]]
        return [(detector, collar) for detector in self.detectors or DETECTORS for collar in collars[detector]]

    def layers_for(self, added: Source) -> list[Source]:
        """Leave out the added layer itself, unless it was named."""
        return [s for s in self.layers if self.encoders or (s.stream, s.layer) != (added.stream, added.layer)]

    def closer_look(self, part: str, layers: list[Source]) -> list[Source]:
        """Return where the scan and selection run: each encoder's last layer, or with `--only` all that were named."""
        encoders = [layer for layer in layers if layer.stream != "fbank" or self.encoders] or layers
        return encoders if part in self.only and self.layer_names else last_layers(encoders)


def _group_columns(cuts: pd.DataFrame, by: list[str]) -> list[str]:
    choices = [column for column in cuts if cuts[column].nunique() <= _MOST_GROUPS]
    for column in by:
        if column not in choices:
            raise UserError(
                f"--by {column} is not a column of the cuts with at most {_MOST_GROUPS} values. Choose from "
                f"{', '.join(choices) or 'none'}, or add --metadata FILE, a table of speaker and {column}."
            )
    return by


def last_layers(layers: list[Source]) -> list[Source]:
    return list({layer.stream: layer for layer in layers}.values())


def _layers(cache: Cache, encoders: list[str], names: list[str]) -> list[Source]:
    streams = list(map(stream_named, encoders)) or [stream for stream in cache.streams() if stream != "prosody"]
    cached = [Source.of_layer(stream, layer) for stream in streams for layer in cache.layers(stream)]
    if unknown := [name for name in names if all(source.layer != name for source in cached)]:
        held = "; ".join(f"{stream} has {', '.join(cache.layers(stream))}" for stream in streams)
        raise UserError(f"--layers: no stream has a layer {unknown[0]} in the cache ({held}).")
    if not cached:
        raise UserError(f"{cache.run} has no layer to probe. Run `turnprobe extract`.")
    return [source for source in cached if not names or source.layer in names or source.stream == "fbank"]


def _collar(text: str) -> str:
    if text != AFTER and not (text.isdecimal() and int(text) <= _WIDEST_COLLAR):
        raise UserError(f"--collar cannot be {text!r}. Give a number of frames up to {_WIDEST_COLLAR}, or {AFTER}.")
    return text if text == AFTER else str(int(text))
