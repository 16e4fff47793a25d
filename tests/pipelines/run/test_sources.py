import pandas as pd
import pytest

from turnprobe import pipelines
from turnprobe.extract import Cache
from turnprobe.pipelines.run import sources

pytestmark = pytest.mark.slow


def test_layers_too_large_for_memory_give_the_same_tables_and_are_never_read_whole(extracted, tmp_path, monkeypatch):
    options = {"layers": 2, "detectors": "logistic", "collars": 10, "add": "prosody/vad"}
    expected = pipelines.probe(extracted, out=tmp_path / "memory", **options)
    monkeypatch.setattr(sources, "MOST_BYTES_LOADED", 0)
    monkeypatch.setattr(Cache, "read_layer", lambda *_: pytest.fail("a whole layer was read"))
    for name, table in pipelines.probe(extracted, out=tmp_path / "disk", **options).items():
        pd.testing.assert_frame_equal(table, expected[name], rtol=0, atol=1e-6)
    assert "reconstruction at most 600,000" in (tmp_path / "disk/report.html").read_text()
