"""Seeded two-party calls, written as stereo FLAC with an RTTM each, and one table of their words."""

import shutil
from pathlib import Path

import numpy as np
import soundfile
from loky import ProcessPoolExecutor
from numpy.random import Generator

from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import SAMPLE_RATE, Floats, rng_for, sample_at
from turnprobe.extract.synthetic import script
from turnprobe.extract.synthetic.marker import MARKER
from turnprobe.extract.synthetic.voices import VARIANTS, Voice, seed_praat

Utterance = tuple[int, float, Floats, str]  # its channel, its start, its samples and its words

_SPEAKERS = ("caller", "agent")
_NOTICE = "These calls are synthetic: eSpeak voices, made by `turnprobe demo`. Nobody spoke them.\n"


def write_calls(folder: Path, calls: int = len(VARIANTS) // 2, turns: int = 14, seed: int = 0) -> None:
    """Write the corpus whole or not at all. Each call has two voices of its own."""
    if folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} holds other files. Give the demo an empty folder.")
    scratch = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    # What eSpeak says depends on what it said before, so it starts in a fresh process.
    with ProcessPoolExecutor(1) as fresh:
        fresh.submit(_synthesise, scratch.absolute(), calls, turns, seed).result()
    (scratch / MARKER).write_text(_NOTICE)
    scratch.replace(folder)


def _synthesise(folder: Path, calls: int, turns: int, seed: int) -> None:
    seed_praat(seed + 1)
    variants = rng_for(seed, "voices").permutation(VARIANTS)
    transcripts = ["audio,speaker,channel,start,duration,text"]
    for number in range(calls):
        rng, name = rng_for(seed, "call", number), f"call{number:02d}"
        voices = [Voice(str(variant), rng) for variant in variants[2 * number : 2 * number + 2]]
        utterances = _converse(voices, turns, rng)
        length = max(sample_at(start) + len(samples) for _, start, samples, _ in utterances) + 2 * SAMPLE_RATE
        audio = rng.normal(0, 10 ** (rng.uniform(-66, -56) / 20), (length, 2))
        lines = []
        for channel, start, samples, words in utterances:
            audio[sample_at(start) : sample_at(start) + len(samples), channel] += samples
            times = f"{start:.3f} {len(samples) / SAMPLE_RATE:.3f}"
            lines.append(f"SPEAKER {name} {channel + 1} {times} <NA> <NA> {_SPEAKERS[channel]} <NA> <NA>\n")
            transcripts.append(f"{name}.flac,{_SPEAKERS[channel]},{channel},{times.replace(' ', ',')},{words}")
        soundfile.write(folder / f"{name}.flac", np.clip(audio, -1, 1), SAMPLE_RATE)
        (folder / f"{name}.rttm").write_text("".join(lines))
    (folder / "transcripts.csv").write_text("\n".join(transcripts) + "\n")


def _converse(voices: list[Voice], turns: int, rng: Generator) -> list[Utterance]:
    utterances: list[Utterance] = []
    now = 0.5
    for turn in range(turns):
        holder, listener = turn % 2, 1 - turn % 2
        phrases = script.turn_phrases(rng)
        for place, words in enumerate(phrases, start=1):
            ends_turn = place == len(phrases)
            samples = voices[holder].say(words, ends_turn, rng)
            utterances.append((holder, now, samples, words))
            now += len(samples) / SAMPLE_RATE
            if ends_turn:
                now += rng.uniform(0.1, 0.7)
            elif rng.random() < 0.65:
                if rng.random() < 0.35:
                    reply = voices[listener].say(said := script.backchannel(rng), False, rng)
                    utterances.append((listener, now + rng.uniform(0, 0.15), reply, said))
                now += rng.uniform(0.25, 0.95)
    return utterances
