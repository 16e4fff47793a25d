"""Crude imitations of six non-verbal sounds, for `extract --events` on the synthetic calls."""

from pathlib import Path

import numpy as np
import soundfile
from numpy.random import Generator
from scipy import signal

from turnprobe.extract.frames import SAMPLE_RATE, Floats, rng_for, sample_at

_SECONDS = {"breath": 0.6, "laugh": 0.8, "smack": 0.2, "sigh": 0.9, "cough": 0.4, "cry": 1.0}
_QUIET_SECONDS, _ROOM_LEVEL = 0.3, 5e-4


def write_sounds(folder: Path, speakers: int = 20) -> None:
    """Write a clip of each sound by each made-up speaker, and the table that lists them, whole or not at all."""
    (scratch := folder.with_name(f".{folder.name}.partial")).mkdir(parents=True, exist_ok=True)
    rows = ["audio,speaker,text"]
    for speaker in (f"maker{number:02d}" for number in range(speakers)):
        rng = rng_for("sounds", speaker)
        size = rng.uniform(0.8, 1.25)
        for name, seconds in _SECONDS.items():
            sound = _sound(name, np.linspace(0, 1, sample_at(seconds * rng.uniform(0.8, 1.2))), size, rng)
            clip = np.pad(0.3 * sound / np.abs(sound).max(), sample_at(_QUIET_SECONDS))
            soundfile.write(
                scratch / f"{name}-{speaker}.flac", clip + rng.normal(0, _ROOM_LEVEL, len(clip)), SAMPLE_RATE
            )
            rows.append(f"{name}-{speaker}.flac,{speaker},<{name}>")
    (scratch / "clips.csv").write_text("\n".join(rows) + "\n")
    scratch.replace(folder)


def _sound(name: str, phase: Floats, size: float, rng: Generator) -> Floats:
    """`phase` runs from 0 to 1 over the sound, and `size` scales the speaker's frequencies."""

    def band(source: Floats, low: float, high: float) -> Floats:
        return signal.sosfilt(signal.butter(2, [low * size, high * size], "band", fs=SAMPLE_RATE, output="sos"), source)

    def voice(hertz: Floats) -> Floats:
        return signal.sawtooth(2 * np.pi * np.cumsum(hertz * size) / SAMPLE_RATE)

    noise, swell = rng.normal(size=len(phase)), np.sin(np.pi * phase)
    match name:
        case "breath":
            return band(noise, 1200, 3500) * swell
        case "laugh":
            return band(voice(300 - 60 * phase) + 0.3 * noise, 500, 1800) * np.sin(4 * np.pi * phase) ** 4
        case "smack":
            return band(noise, 2500, 6000) * np.exp(-25 * (2 * phase % 1))
        case "sigh":
            return band(0.3 * voice(200 - 90 * phase) + noise, 200, 800) * swell * (1 - phase)
        case "cough":
            return band(noise, 150, 2500) * np.exp(-6 * phase)
    return band(voice(480 + 40 * np.sin(14 * np.pi * phase)), 400, 3000) * swell**0.5
