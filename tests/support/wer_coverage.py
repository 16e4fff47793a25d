"""How often the paired test's 95% interval holds the true difference in WER, in simulated experiments."""

import numpy as np

from turnprobe.analysis.asr.paired import over_seeds, resampled_sums
from turnprobe.extract.frames import rng_for

_SEEDS, _UTTERANCES_EACH, _TRUE_POINTS = 3, 20, 1.0


def coverage(speakers: int, seed_effect: float, corpora: int, draws: int) -> dict[str, float]:
    """Each speaker gains 1 ± 3 points from the second condition, and each training is `seed_effect` points out."""
    covered = {"strict": 0, "paper": 0}
    for corpus in range(corpora):
        rng, owner = rng_for("coverage", corpus), np.repeat(np.arange(speakers), _UTTERANCES_EACH)
        words = rng.integers(4, 20, len(owner))
        speaker_rates = rng.uniform(20, 40, (speakers, 1)) + rng.normal(_TRUE_POINTS, 3, (speakers, 1)) * [1, 0]
        rates = speaker_rates[owner, :, None] + rng.normal(0, seed_effect, (2, _SEEDS))
        errors = rng.binomial(words[:, None, None], rates.clip(0, 100) / 100)
        sums = resampled_sums(np.column_stack([errors[:, 0] - errors[:, 1], words]), owner, rng, draws)
        for protocol in covered:
            drawn = over_seeds(100 * sums[:, :-1] / sums[:, -1:], speakers, protocol, rng)
            low, high = np.quantile(drawn[1:], [0.025, 0.975])
            covered[protocol] += bool(low <= _TRUE_POINTS <= high)
    return {protocol: count / corpora for protocol, count in covered.items()}
