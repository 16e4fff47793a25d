"""Praat's eSpeak, with the pitch and the length of each phrase's end under our control."""

import numpy as np
import parselmouth
from numpy.random import Generator
from parselmouth.praat import call

from turnprobe.extract.frames import SAMPLE_RATE, Floats

# All but the Klatt voices and the whispers, which have no pitch.
VARIANTS = (
    *(f"Male{number}" for number in range(1, 8)), *(f"Female{number}" for number in range(1, 6)),
    "Andy", "Annie", "AnxiousAndy", "Auntie", "Boris", "Denis", "Gene", "Gene2", "Iven", "Iven2", "Iven3", "Jacky",
    "John", "Kaukovalta", "Lee", "Linda", "Mario", "Max", "Michael", "Michel", "Mr_Serious", "Norbert", "Quincy",
    "Rob", "Robert", "Steph", "Steph2", "Steph3", "Storm", "Travis", "Tweaky", "Zac",
)  # fmt: skip

_ACCENTS = ("English (Great Britain)", "English (America)")
_PITCH_RANGE_HZ = (60, 500)
_ENDING_SECONDS = 0.45
_AUDIBLE_SHARE = 0.02


class Voice:
    def __init__(self, variant: str, rng: Generator) -> None:
        self._synthesiser = call("Create SpeechSynthesizer", str(rng.choice(_ACCENTS)), variant)
        words_per_minute = rng.uniform(160, 205)
        call(self._synthesiser, "Speech output settings", SAMPLE_RATE, 0.0, 1.0, 1.0, words_per_minute, "IPA")
        self._base_hz = rng.uniform(95, 230)
        self._loudness = 10 ** (rng.uniform(-28, -20) / 20)

    def say(self, words: str, ends_turn: bool, rng: Generator) -> Floats:
        """Return the phrase from its first sound to its last. A turn's end falls and lengthens; others stay level."""
        sound = parselmouth.Sound(
            _audible(call(self._synthesiser, "To Sound", words, False)[-1].values[0]), SAMPLE_RATE
        )
        end = sound.duration
        ending = max(end - _ENDING_SECONDS, end / 3)
        manipulation = call(sound, "To Manipulation", 0.01, *_PITCH_RANGE_HZ)

        times = np.linspace(0, ending, max(round(ending / 0.2), 2))
        semitones = rng.normal(0, 1.2, len(times)) + rng.normal(0, 1.0)
        final_move = rng.normal(-5.0, 1.5) if ends_turn else rng.normal(1.0, 1.5)
        pitch = call("Create PitchTier", "pitch", 0, end)
        for time, height in zip([*times, end], [*semitones, semitones[-1] + final_move], strict=True):
            call(pitch, "Add point", time, self._base_hz * 2 ** (height / 12))
        call([manipulation, pitch], "Replace pitch tier")

        stretch = rng.uniform(1.3, 1.7) if ends_turn else rng.uniform(0.9, 1.15)
        duration = call("Create DurationTier", "duration", 0, end)
        for time, factor in ((ending, 1.0), ((ending + end) / 2, stretch)):
            call(duration, "Add point", time, factor)
        call([manipulation, duration], "Replace duration tier")

        samples = _audible(call(manipulation, "Get resynthesis (overlap-add)").values[0])
        return samples * self._loudness / samples.std()


def seed_praat(seed: int) -> None:
    """Resynthesis draws random numbers for the unvoiced parts."""
    parselmouth.praat.run(f"random_initializeWithSeedUnsafelyButPredictably ({seed})")


def _audible(samples: Floats) -> Floats:
    loud = np.flatnonzero(np.abs(samples) > _AUDIBLE_SHARE * np.abs(samples).max())
    return samples[loud[0] : loud[-1] + 1]
