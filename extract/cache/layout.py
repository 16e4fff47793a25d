"""The names and columns that every cache has."""

from turnprobe.extract.prosody.names import COLUMNS

FORMAT_VERSION = 1
CACHE_FOLDER = "cache.zarr"
CUTS_FILE = "cuts.parquet"
PAUSES_FILE = "pauses.parquet"
SEGMENTS_FILE, WORDS_FILE = "segments.parquet", "words.parquet"
BASE_STREAMS = ("fbank", "prosody")
FBANK_BINS = 80

# Not a stream: each cut's outline at 100 Hz, which lets a report draw a cut without its audio.
CONTOURS = "_contours"
CONTOUR_COLUMNS = ("wave_low", "wave_high", "f0_hz", "level_db")

# Not a stream: what the prosody encoder reads and learns to predict, so that it trains without the audio.
LESSONS = "_lessons"
PROSODY_TARGETS = ("log_f0", "voicing", "delta_log_f0", "log_energy", "tilt")

TURNS, UTTERANCES, ASR = TASKS = ("turns", "utterances", "asr")
BASES_OF = {TURNS: (*BASE_STREAMS, CONTOURS), UTTERANCES: BASE_STREAMS, ASR: (*BASE_STREAMS, LESSONS)}
# An ASR cache keeps each stream's own rate. The bank's stays 25 Hz, since its columns are means and maxima over that.
ASR_BASE_RATES = {"fbank": 100, LESSONS: 50}

BASE_COLUMNS = {
    "fbank": [f"mel_{number}" for number in range(FBANK_BINS)],
    "prosody": list(COLUMNS),
    CONTOURS: [f"{name}.{row}" for row in range(4) for name in CONTOUR_COLUMNS],
    LESSONS: [*(f"mel_{number}" for number in range(FBANK_BINS)), *PROSODY_TARGETS],
}
