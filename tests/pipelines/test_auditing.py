import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
import soundfile
from pytest import approx

from tests.support.models import save_random_model
from tests.support.planted_encoders import Peeker
from tests.support.runs import heard_live
from turnprobe import pipelines
from turnprobe.analysis.layers import behind_best
from turnprobe.analysis.tables import where
from turnprobe.extract import Cache, UserError
from turnprobe.extract.frames import frame_at
from turnprobe.extract.synthetic.calls import write_calls
from turnprobe.pipelines import probing
from turnprobe.pipelines.study import publishing

PLANTED = "python:tests.support.planted_encoders:"
QUICK = {"detectors": "logistic", "collars": 10}


@pytest.fixture(autouse=True)
def without_figures(monkeypatch):
    monkeypatch.setattr(probing, "write_report", lambda folder: None)


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """For reading only. A test that gives it to a command takes `run`."""
    run = tmp_path_factory.mktemp("audited")
    write_calls(run / "corpus", calls=10, turns=12)
    pipelines.extract(run / "corpus", run, [f"silent={PLANTED}Peeker", f"{PLANTED}countdown"])
    for name, stated in (("honest", 200), ("liar", 0)):
        pipelines.extract(run / "corpus", run, f"{name}={PLANTED}Peeker", encoder_options={"states": stated})
    pipelines.audit(run, frames=16)
    return run


@pytest.fixture
def run(audited, tmp_path):
    return shutil.copytree(audited, tmp_path / "run", ignore=shutil.ignore_patterns("corpus"))


@pytest.mark.slow
def test_look_ahead_is_found_to_within_a_frame(run):
    found = pipelines.audit(run).set_index(["encoder", "layer"])["value"]
    assert found["fbank", "0"] == approx(12.5, abs=2)
    assert found["countdown", "0"] == np.inf
    for name in ("silent", "honest", "liar"):
        assert (found[name, "now"], found[name, "later"]) == approx((10, 210), abs=2)  # from the frame's centre


@pytest.mark.slow
def test_a_repeat_reads_each_table_of_cuts_once_however_many_layers_there_are(run, monkeypatch):
    read, table = [], Cache.table
    monkeypatch.setattr(Cache, "table", lambda cache, name: read.append(cache.run / name) or table(cache, name))
    pipelines.audit(run)
    assert run / "audit/prefixes/cuts.parquet" in read
    assert len(read) == len(set(read))


@pytest.mark.slow
def test_only_an_encoder_that_keeps_its_word_is_spared_the_second_pass(audited):
    assert Cache.open(audited / "audit/prefixes").streams() == ["countdown", "liar", "silent"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("whisper", {}, [np.inf] * 3),
        ("wav2vec2", {}, [np.inf] * 3),
        ("parakeet", {}, [np.inf] * 3),
        ("nemotron", {"lookahead": 3}, [82.5, 322.5, 322.5]),
    ],
)
def test_look_ahead_of_real_architectures(kind, options, expected, calls, tmp_path):
    pipelines.extract(
        calls, tmp_path / "run", save_random_model(kind, tmp_path / kind), limit=4, encoder_options=options
    )
    assert where(pipelines.audit(tmp_path / "run", cuts=1), encoder=kind)["value"].tolist() == approx(expected, abs=12)
    assert Cache.open(tmp_path / "run/audit/prefixes").holds(kind) == np.isinf(expected[-1])


@pytest.mark.slow
def test_a_countdown_to_the_files_end_is_exposed(run):
    tables = pipelines.probe(run, only="curve,audit,baselines", encoders="countdown,fbank", **QUICK)
    checks = tables["audit"].set_index(["encoder", "check"])["value"]
    assert min(checks["countdown", "placebo_auc"], checks["countdown", "sample_auc"]) > 0.98
    live = where(tables["curve"], encoder="countdown", reading="streaming", metric="bits", quantity="gain_corrected")
    assert checks["countdown", "sample_gain"] < live["value"].item() / 4
    assert checks["fbank", "placebo_auc"] < 0.65
    assert checks["countdown", "causal_auc"] == approx(checks["elapsed", "causal_auc"], abs=0.002)
    assert checks["elapsed", "causal_auc"] == approx(
        where(tables["baselines"], baseline="elapsed", metric="auc")["value"].item(), abs=0.03
    )
    alone = where(tables["curve"], encoder="countdown", reading="streaming", metric="auc", quantity="alone")
    assert alone["value"].item() == approx(checks["countdown", "causal_auc"], abs=1e-4)
    assert where(tables["verdicts"], encoder="countdown", reading="streaming")["verdict"].item() == "helps"


@pytest.mark.slow
def test_streaming_fbank_is_compared_with_a_sampled_layer_on_that_sample(run, monkeypatch):
    def with_the_layer_chosen(layers):
        chosen = [
            replace(one, draws=one.draws.assign(select_bits=0)) if one.encoder == "liar" else one for one in layers
        ]
        return behind_best(chosen)

    monkeypatch.setattr(publishing, "behind_best", with_the_layer_chosen)
    tables = pipelines.probe(run, only="curve", encoders="liar,fbank", layers="now", **QUICK)
    (behind,) = where(tables["layers"], encoder="fbank", reading="streaming", metric="bits").itertuples()
    assert behind.best_encoder == "liar"
    assert behind.low < behind.behind_best < behind.high


def import_oracle(run, name, **attributes):
    """A stream that knows, two seconds before anyone could, where the collar is."""
    cache, rng = Cache.open(run), np.random.default_rng(0)
    with h5py.File(run / f"{name}.h5", "w") as file:
        file.attrs.update({"frame_rate": 25} | attributes)
        for cut in cache.cuts.itertuples():
            near_end = np.abs(np.arange(cut.frames) - frame_at(cut.turn_end - cut.start)) <= 10
            file[cut.cut] = (3 * near_end + rng.normal(size=cut.frames))[:, None]
    pipelines.import_stream(run, run / f"{name}.h5", name)


@pytest.mark.slow
def test_an_added_stream_never_earns_a_streaming_helps_by_reading_ahead(run, capsys):
    import_oracle(run, "stated", lookahead_ms=2000)
    import_oracle(run, "unstated")
    verdicts = pipelines.probe(run, only="curve", encoders="fbank", add="stated,unstated,countdown", **QUICK)[
        "verdicts"
    ]
    helps = where(verdicts, encoder="fbank").set_index(["added", "reading"])["verdict"] == "helps"
    assert all(helps[added, "offline"] for added in ("stated", "unstated"))
    assert not helps["stated", "streaming"]
    assert not helps["countdown", "streaming"]
    assert ("unstated", "streaming") not in helps
    assert "unstated has no streaming reading" in capsys.readouterr().err


@pytest.mark.slow
def test_the_sampled_controls_tell_timing_from_a_speaker_cue(run, tmp_path):
    import_oracle(run, "live", lookahead_ms=0)
    cache = Cache.open(run)
    with h5py.File(tmp_path / "cue.h5", "w") as file:
        file.attrs.update({"frame_rate": 25, "lookahead_ms": 0})
        for cut in cache.cuts.itertuples():
            file[cut.cut] = np.log(cut.frames) + 0.02 * np.random.default_rng(cut.Index).normal(size=(cut.frames, 1))
    pipelines.import_stream(run, tmp_path / "cue.h5", "cue")
    tables = pipelines.probe(
        run, only="curve", encoders="silent", layers="now", add="live,cue", out=tmp_path / "out", **QUICK
    )
    assert where(tables["verdicts"], reading="streaming")["verdict"].tolist() == ["shortcut", "helps"]
    assert (
        abs(
            where(tables["curve"], added="live", reading="streaming", metric="bits", quantity="gain_shifted")[
                "value"
            ].item()
        )
        < 0.05
    )


@pytest.mark.slow
@pytest.mark.parametrize("stream", ["silent", "honest", "liar"])
def test_a_causal_state_is_what_the_encoder_gives_with_the_future_cut_off(audited, stream):
    prefixes = Cache.open(audited / "audit/prefixes").cuts[::97]
    frames = prefixes["cut"].str.split("@").str[1].astype(int).to_numpy()
    found = heard_live(audited, stream, "later", prefixes["row"].to_numpy())
    for prefix, frame, state in zip(prefixes.itertuples(), frames, found, strict=True):
        audio = soundfile.read(audited / f"corpus/{prefix.recording}.flac", dtype="float32")[0][:, prefix.channel]
        heard = audio[round(prefix.start * 16_000) :][: (frame + 2) * 640]
        # 200 ms ahead, less the 40 allowed, is four frames late.
        delayed = frame - 4 if stream == "honest" else frame
        expected = Peeker()(heard)["later"][2 * delayed : 2 * delayed + 2].mean(axis=0) if delayed >= 0 else 0
        np.testing.assert_allclose(state, expected, atol=0.05)


@pytest.mark.slow
def test_placebo_boundaries_lie_in_speech_with_tails_as_long_as_the_real_ones(audited):
    cache = Cache.open(audited)
    pairs = Cache.open(audited / "audit/placebo").cuts.merge(cache.cuts, on="cut", suffixes=("", "_real"))
    assert len(pairs) > 20
    np.testing.assert_allclose(pairs["end"] - pairs["turn_end"], pairs["end_real"] - pairs["turn_end_real"], atol=0.002)
    assert (pairs["end"] < pairs["turn_end_real"] - 0.4).all()
    pauses = cache.pauses.merge(pairs[["cut", "turn_end"]])
    assert not pauses["turn_end"].between(pauses["start"] + 0.001, pauses["end"] - 0.001).any()


@pytest.mark.slow
def test_the_audit_says_its_cost_follows_a_moved_corpus_and_redoes_a_replaced_stream(calls, tmp_path, capsys):
    corpus, run = shutil.copytree(calls, tmp_path / "corpus"), tmp_path / "run"
    pipelines.extract(corpus, run, f"{PLANTED}Peeker", limit=12)
    corpus = corpus.rename(tmp_path / "moved")
    with pytest.raises(UserError, match="--audio-root"):
        pipelines.audit(run)
    assert pipelines.audit(run, corpus=corpus)["value"].max() == approx(210, abs=2)
    assert "times the work of extracting it" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"the options .*'ahead': 5"):
        pipelines.extract(corpus, run, f"{PLANTED}Peeker", limit=12, encoder_options="ahead=5")
    pipelines.extract(corpus, run, f"{PLANTED}Peeker", limit=12, encoder_options="ahead=5", overwrite=True)
    assert pipelines.audit(run)["value"].max() == approx(110, abs=2)
    with pytest.raises(UserError, match="--overwrite"):
        pipelines.audit(run, cuts=5)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        (f"{PLANTED}too_fast", None, "at 50 frames a second"),
        (f"{PLANTED}level", None, "has no frame_rate"),
        ("python:absent:thing", None, "cannot be imported"),
        (f"{PLANTED}Peeker", "window=3", "No encoder of this command has the option window"),
        (f"{PLANTED}Peeker", "window", "KEY=VALUE"),
    ],
)
def test_mistakes_in_a_custom_encoder(calls, tmp_path, spec, options, message):
    with pytest.raises(UserError, match=message):
        pipelines.extract(calls, tmp_path, spec, encoder_options=options)


@pytest.mark.slow
def test_damage_to_the_audit_is_reported_and_repaired(run, tmp_path):
    (run / "audit/prefixes/cache.zarr/liar/later/c/0/0").unlink()
    assert where(pipelines.info(run), state="damaged")["stream"].tolist() == ["audit/prefixes/liar"]
    with pytest.raises(UserError, match="turnprobe audit"):
        pipelines.probe(run, only="curve", encoders="liar", layers="later", out=tmp_path / "fresh", **QUICK)
    pipelines.audit(run)
    assert set(pipelines.info(run)["state"]) == {"finished"}


@pytest.mark.slow
def test_a_new_audit_serves_hold_shift_and_hides_the_end_of_the_file_from_it(run):
    tables = pipelines.probe(run, predict="hold-shift", only="curve", detectors="logistic", encoders="countdown,honest")
    alone = where(tables["curve"], encoder="countdown", metric="auc", quantity="alone").set_index("reading")["value"]
    assert alone["offline"] > 0.95 > 0.85 > alone["streaming"]
    # The sample holds every pause, so an encoder that streams can be compared with one that does not.
    assert set(tables["comparisons"]["reading"]) == {"offline", "streaming"}
