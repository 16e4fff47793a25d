"""The 41 features by family, and the bank's settings. Apart from its code, so that probing needs no audio library."""

from dataclasses import dataclass

from turnprobe.extract.errors import UserError


@dataclass(frozen=True)
class PitchRange:
    """In Hz. Under 45, the pitch window would reach more than 40 ms ahead."""

    pitch_floor: float = 60.0
    pitch_ceiling: float = 500.0

    def __post_init__(self) -> None:
        if not 45 <= self.pitch_floor <= 300 or not 1.5 * self.pitch_floor <= self.pitch_ceiling <= 1000:
            raise UserError(
                "Give --pitch-floor from 45 to 300 Hz, and --pitch-ceiling from 1.5 times that to 1,000 Hz."
            )


FAMILIES = {
    "pitch": (
        "f0_norm",
        "f0_delta",
        "f0_range",
        "f0_range_1s",
        "f0_slope",
        "f0_slope_signed_500ms",
        "f0_slope_300ms_abs",
        "f0_mean_local",
        "f0_std_local",
        "pitch_contour_type",
        "pitch_acceleration",
        "f0_slope_at_voicing_offset",
        "pitch_reset",
    ),
    "energy": ("rms_energy_norm", "energy_delta", "energy_slope", "energy_drop"),
    "timing": (
        "speech_flag",
        "speaking_rate_local",
        "syllable_rate",
        "speech_burst_duration",
        "silence_duration",
        "silence_duration_norm",
        "pause_after_speech",
        "time_since_last_pause",
    ),
    "voice_quality": ("voicing_strength", "voicing_onset_rate_1s", "hnr_ratio", "jitter"),
    "spectral": (
        "spectral_tilt",
        "spectral_rolloff",
        "spectral_bandwidth",
        "spectral_flatness",
        "zero_crossing_rate",
        *(f"spectral_contrast_{band}" for band in range(4)),
        *(f"mfcc_delta_{order}" for order in (1, 2, 3)),
    ),
}
VAD = ("speech_flag", "silence_duration")
FEATURES = tuple(feature for family in FAMILIES.values() for feature in family)
COLUMNS = tuple(f"{feature}.{pooling}" for feature in FEATURES for pooling in ("mean", "max"))
