import pandas as pd
import pytest

from turnprobe import pipelines
from turnprobe.analysis.tables import where
from turnprobe.extract import UserError

pytestmark = pytest.mark.slow


def test_metadata_names_people_and_groups(calls, tmp_path, capsys):
    rows = [
        (f"call0{n}.flac", side, "=eve" if (n, side) in ((0, "agent"), (1, "agent")) else "", side[:2])
        for n in range(6)
        for side in ("agent", "caller")
    ]
    pd.DataFrame(rows, columns=["Recording", "Speaker", "Person", "desk"]).to_csv(tmp_path / "people.csv", index=False)
    run = tmp_path / "run"
    cuts = pipelines.extract(calls, run, metadata=tmp_path / "people.csv", pitch_floor=75)
    assert (cuts["speaker"].nunique(), set(where(cuts, speaker="=eve")["recording"])) == (11, {"call00", "call01"})
    assert "11, with 5 to 10 cuts each" in (run / "corpus.md").read_text()
    with pytest.raises(UserError, match="--metadata"):
        pipelines.extract(calls, run, pitch_floor=75)

    tables = pipelines.probe(run, only="curve", detectors="logistic", collars=10, by="desk")
    found = where(tables["groups"], metric="false_alarms", quantity="joint").set_index("group")
    predictions = where(pd.read_parquet(run / "predictions.parquet"), input="joint", label=0).merge(cuts, on="cut")
    assert found["value"].to_dict() == pytest.approx(predictions.groupby("desk")["fires"].mean().to_dict())
    assert found["speakers"].to_dict() == {"ag": 5, "ca": 6}
    assert (run / "figures/groups.png").is_file()
    with pytest.raises(UserError, match=r"--by age .*desk"):
        pipelines.probe(run, by="age")
