import resource

import h5py
import numpy as np
import pytest
from scipy.special import softmax

from tests.support.corpora import import_arrays, planted_run
from tests.support.simulation import Turns
from turnprobe import pipelines
from turnprobe.extract import Cache, UserError

CUTS, LENGTH = 20, 250
COUNT = CUTS * LENGTH
CUT, POSITION = np.divmod(np.arange(COUNT), LENGTH)


def noise(*dims, seed=0):
    return np.random.default_rng(seed).normal(size=(COUNT, *dims))


def chosen(share, seed=1):
    return np.random.default_rng(seed).permutation(COUNT) < share * COUNT


def filled(values, fill, share, seed=1):
    return np.where(chosen(share, seed), fill, values)


def states_with_sinks(sink, dtype):
    """An encoder's layer: a dimension with a large offset, and two that are huge on each cut's first frame."""
    states = noise(256)
    states[:, 7] += 900
    states[POSITION == 0, 3], states[POSITION == 0, 90] = sink, -sink / 2
    return states.astype(dtype)


CUE = noise()
F0 = 200 + 40 * noise(seed=2)


@pytest.fixture
def run(tmp_path):
    frames = Turns(np.full(CUTS, LENGTH), np.arange(CUTS), turn_ends=np.full(CUTS, LENGTH - 30))
    return planted_run(tmp_path / "run", frames)


ROUNDED_AWAY = {
    "seconds since 1970": 1.7e9 + CUE,
    "a running clock": 1.7e9 + 86_400 * CUT + POSITION / 25 + CUE,
    "a cue for each cut": 1.7e9 + CUE[CUT],
    "int32": 1_700_000_000 + (CUE > 0).astype(np.int32),
    "nanoseconds in int64": 1_700_000_000_000_000_000 + (CUE > 0).astype(np.int64),
    "too small": 1e-60 * CUE,
}
SWAMPED = {
    "-1e10 in 0.2%": filled(CUE, -1e10, 0.002),
    "-1e10 in float32": filled(CUE, -1e10, 0.002).astype(np.float32),
    "-9999 once": filled(CUE, -9999, 1 / COUNT),
    "-9999 in 5%": filled(CUE, -9999, 0.05),
    "-9999 in 30%": filled(CUE, -9999, 0.3),
    "-9999 in 90%": filled(CUE, -9999, 0.9),
    "-9999 in f0": filled(F0, -9999, 0.3),
    "-9999 in a flag": filled(CUE > 0, -9999, 0.05).astype(np.int16),
    "-200 in 5%": filled(CUE, -200, 0.05),
    "-99.9 in float32": filled(CUE, -99.9, 0.05).astype(np.float32),
    "1e30": filled(CUE, 1e30, 0.05),
    "two fill values": filled(filled(CUE, -9999, 0.05), 9999, 0.05, seed=2),
    "the least int64": filled((10 * CUE).astype(np.int64), np.iinfo(np.int64).min, 0.01),
    "0 in a timestamp": filled(1.7e9 + CUE, 0, 0.05),
    "a fill value, then smoothing": np.convolve(filled(CUE, -1e10, 0.002), np.hanning(9) / 4, "same"),
    "scattered outliers": filled(CUE, 1e9 * noise(seed=3), 0.01),
}
SOUND = {
    "float64": noise(3),
    "a clock in the recording": 3000 + POSITION / 25 + CUE,
    "a clock that runs through the cuts": 86_400 * CUT + POSITION,
    "states with sinks": states_with_sinks(3000 + 200 * CUE[:CUTS], np.float32),
    "states with one sink value": states_with_sinks(20_480, np.float16),
    "posteriors": softmax(30 * noise(12) - 200 * (np.arange(12) == 5), axis=1),
    "saturated posteriors": filled(1e-4 * np.abs(CUE), 1, 0.01),
    "one-hot": np.eye(40, dtype=bool)[POSITION % 40],
    "a flag of 1e6": filled(0.0, 1e6, 0.002),
    "a flag with rounding residue": filled(1e-17 * CUE, 5, 0.01),
    "sparse counts": filled(filled(0, 1, 0.01), 40, 0.001, seed=2),
    "constants": np.tile([0, 0.1, 1.7e9 + 0.1, -9999], (COUNT, 1)),
    "a constant for each cut": 30.1 + CUE[CUT],
    "a constant, to float64's last bit": (7 + CUE) - CUE,
    "f0 with 0 for unvoiced": filled(F0, 0, 0.4),
    "a level f0 with 0 for unvoiced": filled(200 + CUE, 0, 0.002),
    "a pitch error that is held through a pause": np.where((CUT == 3) & (POSITION < 20), 25.4296, 0.2 * CUE),
    "a few pitch slopes, and one at its limit": np.where(CUT == 3, 100, np.array([-15.48, -13.2, -11.32])[CUT % 3]),
    "power at 16-bit scale": 1e6 * np.exp(2 * CUE),
}


@pytest.mark.parametrize("column", ROUNDED_AWAY.values(), ids=ROUNDED_AWAY)
def test_a_column_that_float32_would_flatten_is_refused(run, column):
    assert np.ptp(column.astype(np.float32)[:LENGTH]) == 0
    with pytest.raises(UserError, match=r"column 1 .*float32.*Subtract"):
        import_arrays(run, "mine", np.stack([np.zeros_like(column), column], axis=1))
    assert not Cache.open(run).holds("mine")


@pytest.mark.parametrize("column", SWAMPED.values(), ids=SWAMPED)
def test_a_column_that_far_values_would_swamp_is_refused(run, column):
    with pytest.raises(UserError, match=r"column 1 .*far from.*flag"):
        import_arrays(run, "mine", np.stack([np.zeros_like(column), column], axis=1))
    assert not Cache.open(run).holds("mine")


@pytest.mark.parametrize("values", SOUND.values(), ids=SOUND)
def test_sound_features_arrive_as_they_are(run, values):
    import_arrays(run, "mine", values)
    np.testing.assert_array_equal(Cache.open(run).read_layer("mine", 0), values.astype(np.float32).reshape(COUNT, -1))


def test_one_fill_value_is_found_in_a_wide_later_layer(run):
    faulty = noise(1000).astype(np.float32)
    faulty[1234, 567] = -9999
    with pytest.raises(UserError, match=r"column 567 of layer deep .*-9999"):
        import_arrays(run, "mine", {"all": noise(2), "deep": faulty})


def test_a_refusal_uses_the_name_of_the_column_and_its_remedy_keeps_the_cue(run, tmp_path):
    def write(column):
        with h5py.File(tmp_path / "mine.h5", "w") as file:
            file.attrs.update({"frame_rate": 25, "columns": ["f0", "stamp"]})
            for number, cut in enumerate(Cache.open(run).cuts["cut"]):
                file[cut] = np.stack([F0, column], axis=1)[number == CUT]
        return tmp_path / "mine.h5"

    with pytest.raises(UserError, match=r"mine\.h5: column 'stamp'"):
        pipelines.import_stream(run, write(1.7e9 + CUE), "mine")
    pipelines.import_stream(run, write(1.7e9 + CUE - 1.7e9), "mine")
    np.testing.assert_allclose(Cache.open(run).read_layer("mine", 0)[:, 1], CUE, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("room", [0, 3000, 600_000])
def test_export_onto_a_full_disk_gives_one_message_and_changes_nothing(run, tmp_path, turnprobe, room):
    import_arrays(run, "mine", noise(64))
    path = tmp_path / "out" / "mine.h5"
    path.parent.mkdir()
    path.write_text("the last export")

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    done = turnprobe("export", run, path, "--stream", "mine", "--overwrite", preexec_fn=fill_disk)
    assert done.returncode > 0
    assert "is full" in done.stderr
    assert len(done.stderr.strip().splitlines()) == 1, done.stderr
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "the last export"
