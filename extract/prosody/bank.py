"""All 41 features of one channel of audio."""

from dataclasses import dataclass

import numpy as np

from turnprobe.extract.frames import Floats, Timing, pool_max, pool_mean
from turnprobe.extract.prosody.analysis import analyse
from turnprobe.extract.prosody.energy import energy_features
from turnprobe.extract.prosody.names import FEATURES, PitchRange
from turnprobe.extract.prosody.pitch import pitch_features
from turnprobe.extract.prosody.spectral import spectral_features
from turnprobe.extract.prosody.timing import timing_features
from turnprobe.extract.prosody.voice_quality import voice_quality_features
from turnprobe.extract.prosody.windows import ROW_RATE

TIMING = Timing(frame_rate=ROW_RATE, offset_ms=5)

_FAMILIES = (pitch_features, energy_features, timing_features, voice_quality_features, spectral_features)


@dataclass(frozen=True)
class Prosody:
    f0_hz: Floats  # (rows,), 0 where unvoiced
    level_db: Floats  # (rows,), against a full-scale square wave
    features: Floats  # (rows, 41), in the order of FEATURES

    def pooled(self, grid_frames: int) -> Floats:
        """Return (grid_frames, 82), in the order of COLUMNS."""
        poolings = [pool(self.features, TIMING, grid_frames) for pool in (pool_mean, pool_max)]
        return np.stack(poolings, axis=2).reshape(grid_frames, -1)


def prosody_bank(samples: Floats, rate: int, pitch: PitchRange | None = None) -> Prosody:
    """Compute 100 rows a second. A row depends on no audio more than 40 ms after its centre."""
    analysis = analyse(samples, rate, pitch or PitchRange())
    features = {name: values for family in _FAMILIES for name, values in family(analysis).items()}
    table = np.stack([features[name] for name in FEATURES], axis=1, dtype=np.float32)
    return Prosody(analysis.f0_hz, analysis.level_db, table)
