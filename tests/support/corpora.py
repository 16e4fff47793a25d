"""Small corpora and planted runs for the tests."""

import h5py
import numpy as np
import pandas as pd
import soundfile

from turnprobe import pipelines
from turnprobe.extract import Cache
from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.frames import FRAME_RATE

RATE = 16_000


def write_call(folder, name, segments, seconds=20.0, channels=2, echo=0.0, rate=RATE, named_channels=True):
    """Write noise bursts for (speaker, channel, start, end), and their RTTM."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    audio = rng.normal(0, 1e-4, (round(seconds * rate), channels))
    lines = []
    for speaker, channel, start, end in segments:
        span = audio[round(start * rate) : round(end * rate)]
        span += np.outer(rng.normal(0, 0.1, len(span)), np.where(np.arange(channels) == channel % channels, 1, echo))
        written = channel + 1 if named_channels else 1
        lines.append(f"SPEAKER {name} {written} {start:.3f} {end - start:.3f} <NA> <NA> {speaker} <NA> <NA>\n")
    soundfile.write(folder / f"{name}.wav", audio, rate)
    (folder / f"{name}.rttm").write_text("".join(lines), encoding="utf-8")
    return folder


def planted_run(run, frames, speaker_names=None, **streams):
    """Make a run with no audio, and import each of `streams`: an array, or a dictionary of layers."""
    names = speaker_names or [f"s{number:03d}" for number in range(frames.cut_speakers.max() + 1)]
    cuts = pd.DataFrame(
        {
            "cut": [f"cut{number:05d}" for number in range(len(frames.cut_lengths))],
            "recording": "planted",
            "channel": 0,
            "speaker": np.array(names)[frames.cut_speakers],
            "start": 0.0,
            "turn_end": (frames.turn_ends + 0.5) / FRAME_RATE,
            "end": frames.cut_lengths / FRAME_RATE,
        }
    )
    corpus = {"path": "planted", "format": "planted", "synthetic": False, "clips": False, "sample_rates": []}
    described = {"corpus": corpus | {"decisions": [], "left_out": {}, "skipped": {}}, "cut_settings": {}}
    cache_writer.create_cache(run, cuts, pd.DataFrame({"cut": [], "start": [], "end": []}), described)
    for name, values in streams.items():
        import_arrays(run, name, values)
    return run


def import_arrays(run, name, values, **options):
    cache, path = Cache.open(run), run / f"{name}.h5"
    with h5py.File(path, "w") as file:
        file.attrs["frame_rate"] = FRAME_RATE
        for layer, states in values.items() if isinstance(values, dict) else [("", values)]:
            for cut, frames in zip(cache.cuts["cut"], np.split(states, cache.offsets[1:-1]), strict=True):
                file[f"{layer}/{cut}"] = frames
    pipelines.import_stream(run, path, name, **options)


def import_cue(run, name, strength, seed=0, **options):
    """Import a column that is `strength` near each turn end, over noise, and says that it reads no future."""
    cache, rng, path = Cache.open(run), np.random.default_rng(seed), run.parent / f"{name}-{strength}.h5"
    with h5py.File(path, "w") as file:
        file.attrs.update({"frame_rate": FRAME_RATE, "lookahead_ms": 0})
        for cut in cache.cuts.itertuples():
            near_end = np.abs(np.arange(cut.frames) - (cut.turn_end - cut.start) * FRAME_RATE) <= 10
            file[cut.cut] = strength * near_end + rng.normal(size=cut.frames)
    pipelines.import_stream(run, path, name, **options)
