import shutil

import h5py
import numpy as np
import pytest

from turnprobe import pipelines
from turnprobe.extract import Cache, UserError


@pytest.fixture
def run(extracted, tmp_path):
    return shutil.copytree(extracted, tmp_path / "run")


def write_clock(run, path, rate, **attributes):
    """Write frames that each hold their own centre time."""
    with h5py.File(path, "w") as file:
        file.attrs.update({"frame_rate": rate} | attributes)
        for cut in Cache.open(run).cuts.itertuples():
            count = int((cut.end - cut.start) * rate)
            file[cut.cut] = (attributes.get("offset_ms", 500 / rate) / 1000 + np.arange(count) / rate)[:, None]
    return path


@pytest.mark.slow
@pytest.mark.parametrize(("stream", "layers"), [("tiny", ["0", "1", "2"]), ("tiny", ["2"]), ("prosody", ["0"])])
def test_a_stream_comes_back_as_it_left(run, tmp_path, turnprobe, stream, layers):
    path = tmp_path / "out.h5"
    assert turnprobe("export", run, path, "--stream", stream, "--layers", ",".join(layers)).returncode == 0
    assert turnprobe("import", run, path, "--name", "back").returncode == 0
    cache = Cache.open(run)
    assert (cache.layers("back"), cache.columns("back")) == (layers, cache.columns(stream))
    for layer in layers:
        np.testing.assert_array_equal(cache.read_layer("back", layer), cache.read_layer(stream, layer))
    with h5py.File(path) as file:
        cut = cache.cuts["cut"][3]
        assert file.attrs["frame_rate"] == 25
        np.testing.assert_array_equal(file[f"2/{cut}" if len(layers) > 1 else cut], cache.read(stream, layers[-1], cut))
    with pytest.raises(UserError, match="exists"):
        pipelines.export_stream(run, path, stream)


@pytest.mark.parametrize(
    ("rate", "attributes", "tolerance"), [(100, {}, 1e-6), (50, {"offset_ms": 70}, 0.011), (12.5, {}, 0.021)]
)
def test_frames_reach_the_grid_by_their_centre_times(run, tmp_path, rate, attributes, tolerance):
    pipelines.import_stream(run, write_clock(run, tmp_path / "clock.h5", rate, **attributes), "clock")
    cache = Cache.open(run)
    times = cache.read("clock", "0", cache.cuts["cut"][5])[:, 0]
    np.testing.assert_allclose(times[2:-2], (np.arange(len(times)) + 0.5)[2:-2] / 25, atol=tolerance)


def replace_last(change):
    def edit(file):
        name = sorted(file)[-1]
        values = file.pop(name)[()]
        if change:
            file[name] = change(values)

    return edit


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda file: file.attrs.pop("frame_rate"), "needs the root attribute frame_rate"),
        (lambda file: file.attrs.update(frame_rate=50), "Check frame_rate"),
        (lambda file: file.attrs.update(columns=["a", "b"]), "columns"),
        (replace_last(None), "no dataset for 1 of the run's 60 cuts"),
        (replace_last(np.transpose), "put frames first"),
        (replace_last(lambda values: np.hstack([values, values])), "has 2 columns"),
        (replace_last(lambda values: values * np.nan), "holds NaN"),
        (replace_last(lambda values: values * 1e300), "too large"),
    ],
)
def test_a_faulty_file_is_refused_and_costs_nothing_cached(run, tmp_path, edit, message):
    path = write_clock(run, tmp_path / "clock.h5", 100)
    with h5py.File(path, "r+") as file:
        edit(file)
    with pytest.raises(UserError, match=message):
        pipelines.import_stream(run, path, "tiny", overwrite=True)
    assert pipelines.info(run, "tiny")["state"].tolist() == ["finished"] * 3


def test_nothing_is_overwritten_unasked(run, tmp_path):
    with pytest.raises(UserError, match="--overwrite"):
        pipelines.import_stream(run, write_clock(run, tmp_path / "clock.h5", 100), "tiny")
