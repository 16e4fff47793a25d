import numpy as np
import pandas as pd
import pytest

from tests.support.corpora import import_arrays
from tests.support.simulation import Turns
from turnprobe import pipelines
from turnprobe.analysis.tables import where
from turnprobe.extract import UserError
from turnprobe.extract.frames import rng_for
from turnprobe.probes.targets.turn_ends import turn_end_frames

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
    found = where(tables["groups"], by="desk", metric="false_alarms", quantity="joint").set_index("group")
    predictions = where(pd.read_parquet(run / "predictions.parquet"), input="joint", label=0).merge(cuts, on="cut")
    assert found["value"].to_dict() == pytest.approx(predictions.groupby("desk")["fires"].mean().to_dict())
    assert found["speakers"].to_dict() == {"ag": 5, "ca": 6}
    assert (run / "figures/groups.png").is_file()
    with pytest.raises(UserError, match=r"--by age .*desk"):
        pipelines.probe(run, by="age")


def test_an_agent_who_may_be_one_person_is_reported_apart_and_counted_once(calls, tmp_path, capsys, plain_report):
    def probed(run, **options):
        cuts = pipelines.extract(calls, run, **options)
        frames = Turns(cuts["frames"].to_numpy(), pd.factorize(cuts["speaker"])[0], turn_ends=turn_end_frames(cuts))
        is_agent = cuts["speaker"].str.endswith("agent").to_numpy()
        cue = 3.0 * (np.abs(frames.past_end) <= 10) * is_agent[frames.cut]
        import_arrays(run, "cue", cue + rng_for(0).normal(size=len(cue)))
        return pipelines.probe(run, only="curve", detectors="logistic", collars=10, encoders="fbank", add="cue")

    tables = probed(tmp_path / "unasked")
    assert "Each recording's agent may be the same person" in capsys.readouterr().err
    assert tables["verdicts"]["verdict"].item() == "inconclusive"
    apart = where(tables["groups"], by="recurring role", metric="bits", quantity="gain").set_index("group")
    assert apart.at["agent", "low"] > max(apart.at["others", "value"], 0)

    tables = probed(tmp_path / "asked", speaker_scope="recording")
    assert (tables["verdicts"]["verdict"].item(), "groups" in tables) == ("helps", False)
