"""What docs/python.md says of the code is true."""

import pkgutil
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit
from sklearn.metrics import brier_score_loss

from tests.support.corpora import write_call
from turnprobe import pipelines
from turnprobe.analysis.metrics import Scorer
from turnprobe.extract.corpus import reading
from turnprobe.probes.targets import conversation

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/python.md").read_text(encoding="utf-8")


def defined_in_example(name):
    (code,) = (block for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if f"def {name}(" in block)
    exec(code, names := vars(conversation) | {"expit": expit, "replace": replace})
    return names[name]


def test_every_function_that_the_method_is_mapped_to_exists():
    table = PAGE.partition("### From the method")[2].partition("###")[0]
    names = re.findall(r"`((?:extract|probes|analysis)\.[\w.]+)`", table)
    assert len(names) > 30
    assert all(pkgutil.resolve_name(f"turnprobe.{name}") for name in names)


def test_the_example_format_gives_the_cuts_that_rttm_does(tmp_path, monkeypatch):
    segments = [("ann", 0, 1, 4), ("bob", 1, 5, 9), ("ann", 0, 10, 14)]
    expected = pipelines.cuts(write_call(tmp_path, "call", segments), snap="off")
    (tmp_path / "call.rttm").unlink()
    (tmp_path / "call.spans").write_text("".join(f"{name} {start} {end}\n" for name, _, start, end in segments))
    monkeypatch.setattr(reading, "_FORMATS", [reading._Format("spans", (".spans",), defined_in_example("read_spans"))])
    assert len(expected) and pipelines.cuts(tmp_path, snap="off").equals(expected)


def test_the_example_metric_is_scikit_learns():
    rng = np.random.default_rng(0)
    labels, logits = (rng.random(200) < 0.3).astype(int), rng.normal(size=200)
    found = defined_in_example("brier")(Scorer(labels, np.zeros(200, int), np.ones((1, 1))), logits)
    assert found == approx(brier_score_loss(labels, expit(logits), sample_weight=1 / np.bincount(labels)[labels]))


@pytest.mark.slow
def test_the_example_target_needs_only_its_name_to_be_probed(extracted, tmp_path, monkeypatch, plain_report):
    monkeypatch.setitem(conversation.NAMED_TARGETS, "resumes", defined_in_example("resumes"))
    run = shutil.copytree(extracted, tmp_path / "run")
    cuts = pd.read_parquet(run / "cuts.parquet")
    starts, lengths = cuts["start"] + 0.1, np.resize([0.3, 0.6, 0.3], len(cuts))
    pd.DataFrame({"cut": cuts["cut"], "start": starts, "end": starts + lengths}).to_parquet(run / "pauses.parquet")
    pipelines.probe(run, predict="resumes", only="curve", encoders="fbank", detectors="logistic")
    found = pd.read_parquet(run / "targets/resumes/predictions.parquet").query("input == 'alone'")
    assert found["label"].tolist() == (lengths < 0.5).tolist()
