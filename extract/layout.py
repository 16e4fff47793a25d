"""The names and columns that every cache has."""

from turnprobe.extract.prosody.names import COLUMNS

FORMAT_VERSION = 1
CACHE_FOLDER = "cache.zarr"
CUTS_FILE = "cuts.parquet"
PAUSES_FILE = "pauses.parquet"
BASE_STREAMS = ("fbank", "prosody")
FBANK_BINS = 80

# Not a stream: each cut's outline at 100 Hz, which lets a report draw a cut without its audio.
CONTOURS = "_contours"
CONTOUR_COLUMNS = ("wave_low", "wave_high", "f0_hz", "level_db")

BASE_COLUMNS = {
    "fbank": [f"mel_{number}" for number in range(FBANK_BINS)],
    "prosody": list(COLUMNS),
    CONTOURS: [f"{name}.{row}" for row in range(4) for name in CONTOUR_COLUMNS],
}
