"""Saying an utterance in another voice: with Praat's "Change gender", or with a command such as Seed-VC's."""

import shlex
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import parselmouth
import soundfile
from parselmouth.praat import call

from turnprobe.extract.audio import AUDIO_SUFFIXES, Audio
from turnprobe.extract.errors import RecordingError, StoppedError, UserError
from turnprobe.extract.frames import SAMPLE_RATE, Floats
from turnprobe.extract.resampling import at_model_rate
from turnprobe.extract.synthetic.voices import seed_praat

_PLACES = ("source", "target", "output")
_PITCH_RANGE_HZ = (75, 600)
# An octave higher goes with a vocal tract about a sixth shorter.
_FORMANT_EXPONENT, _FORMANT_RATIOS = 0.25, (0.8, 1.25)
_SHORTEST_SAMPLES = SAMPLE_RATE // 10
_LONGEST_RUN_SECONDS = 1800


def convert(source: Floats, target: Floats, command: str | None = None) -> Floats:
    """Return `source` in the voice of `target`. All three are at 16 kHz."""
    return _by_command(source, target, command) if command else _by_praat(source, target)


def command_words(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UserError(
            f"--convert-with cannot be split into arguments: {error}. Check its quotation marks."
        ) from error
    named = [place for place in _PLACES if f"{{{place}}}" in command]
    if not words or (named and not {"source", "output"} <= set(named)):
        raise UserError("--convert-with needs a program, and {source} and {output} if it names any path.")
    return words if named else [*words, *(word for place in _PLACES for word in (f"--{place}", f"{{{place}}}"))]


def _by_praat(source: Floats, target: Floats) -> Floats:
    sounds = [
        parselmouth.Sound(np.pad(samples.astype(float), (0, max(_SHORTEST_SAMPLES - len(samples), 0))), SAMPLE_RATE)
        for samples in (source, target)
    ]
    pitches = [sound.to_pitch(None, *_PITCH_RANGE_HZ) for sound in sounds]
    source_hz, wanted = (call(pitch, "Get quantile", 0, 0, 0.5, "Hertz") for pitch in pitches)
    ratio = np.clip(np.nan_to_num(wanted / source_hz, nan=1) ** _FORMANT_EXPONENT, *_FORMANT_RATIOS)
    if np.isnan(source_hz):  # With no pitch to move, Praat would only warn.
        return source
    seed_praat(1)
    return (
        call([sounds[0], pitches[0]], "Change gender", ratio, np.nan_to_num(wanted), 1, 1).values[0].astype("float32")
    )


def _by_command(source: Floats, target: Floats, command: str) -> Floats:
    with tempfile.TemporaryDirectory() as scratch:
        paths = {place: Path(scratch) / f"{place}.wav" for place in _PLACES}
        soundfile.write(paths["source"], source, SAMPLE_RATE)
        soundfile.write(paths["target"], target, SAMPLE_RATE)
        words = command_words(command)
        for place, path in paths.items():
            words = [word.replace(f"{{{place}}}", str(path)) for word in words]
        failure = f"The conversion command failed: {shlex.join(words)}\n"
        remedy = "\nCorrect --convert-with, or leave it out to use Praat. What was converted so far is kept."
        try:
            done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, timeout=_LONGEST_RUN_SECONDS)
        except OSError as error:
            raise UserError(f"{failure}{error}.{remedy}") from error
        except subprocess.TimeoutExpired as error:
            raise StoppedError(f"{failure}{error}.{remedy}") from error
        if done.returncode:
            said = "\n".join(done.stderr.decode(errors="replace").strip().splitlines()[-3:])
            raise StoppedError(f"{failure}It exited with {done.returncode}. {said}{remedy}")
        # Seed-VC takes its output for a folder.
        inside = (file for file in paths["output"].glob("*") if file.suffix.lower() in AUDIO_SUFFIXES)
        try:
            audio = Audio.open(next(inside, paths["output"]))
            return at_model_rate(audio.read().mean(axis=1), audio.rate)
        except RecordingError as error:
            raise StoppedError(f"{failure}It wrote no audio that can be read to its output.{remedy}") from error
