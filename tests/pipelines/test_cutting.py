import pandas as pd
import parselmouth
import pytest
from parselmouth.praat import call as praat

from turnprobe import pipelines
from turnprobe.extract import Cache, UserError


@pytest.mark.slow
def test_either_listing_is_a_corpus_whose_turns_stand(calls, tmp_path, turnprobe):
    listing = tmp_path / "cuts.csv"
    listing.write_text(turnprobe("cuts", calls, "--snap", "off", "--textgrid", tmp_path / "grids").stdout)
    original = pipelines.cuts(calls, snap="off")
    for corpus in (listing, tmp_path / "grids"):
        pd.testing.assert_frame_equal(pipelines.cuts(corpus), original)

    first, grid = original.iloc[0], parselmouth.read(str(tmp_path / "grids/call00.TextGrid"))
    praat(grid, "Remove right boundary", 1, 2)
    praat(grid, "Insert boundary", 1, first["turn_end"] - 0.25)
    for interval, text in ((2, first["cut"]), (3, "tail")):
        praat(grid, "Set interval text", 1, interval, text)
    grid.save(str(tmp_path / "grids/call00.TextGrid"))
    assert pipelines.cuts(tmp_path / "grids")["turn_end"][0] == pytest.approx(first["turn_end"] - 0.25)

    original[:3].assign(start=[0.0, 0.0, 0.0], cut="../../same").to_csv(listing, sep=";", decimal=",", index=False)
    cuts = pipelines.extract(listing, tmp_path / "run")
    assert (cuts["start"].tolist(), cuts["cut"].nunique(), cuts["cut"].str.contains("/").any()) == ([0, 0, 0], 3, False)
    assert len(Cache.open(tmp_path / "run").pauses) > 0
    original[:1].assign(end=5000).to_csv(listing, index=False)
    with pytest.raises(UserError, match="at most 120 s"):
        pipelines.cuts(listing)
    with pytest.raises(UserError, match="would be written over"):
        pipelines.cuts(calls, snap="off", textgrid=tmp_path / "grids")
