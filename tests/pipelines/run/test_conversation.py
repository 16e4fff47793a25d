"""`segments.parquet` and `words.parquet`."""

import json

import pandas as pd
import pytest

from tests.support.corpora import write_call
from tests.support.runs import refused
from turnprobe import pipelines
from turnprobe.extract import Cache
from turnprobe.extract.cache.writer import LayerWriter, update_cache
from turnprobe.extract.corpus import tails
from turnprobe.pipelines.encoding.cut_plan import CONVERSATION

# ann |--|--|
# bob    |-|   |---|
WORDS = [
    ("agent", 0, 1.0, 2.0, "how"),
    ("agent", 0, 2.0, 3.0, "now"),
    ("bob", 1, 2.2, 2.5, "mhm"),
    ("bob", 1, 4.0, 6.0, "well"),
]


@pytest.fixture
def corpus(tmp_path):
    folder = write_call(tmp_path / "corpus", "call", [word[:4] for word in WORDS], seconds=8)
    (folder / "call.rttm").unlink()
    words = [dict(zip(("speaker", "channel", "start", "end", "word"), word, strict=True)) for word in WORDS]
    (folder / "call.json").write_text(json.dumps(words))
    return folder


def tables(run):
    return [pd.read_parquet(run / f"{name}.parquet").to_numpy().tolist() for name in ("segments", "words")]


@pytest.mark.slow
def test_a_run_keeps_backchannels_and_words_and_an_older_one_gets_them(corpus, tmp_path, monkeypatch):
    first, second = pipelines.extract(corpus, run := tmp_path / "run", snap="off")["cut"]
    expected = [
        [
            ["call", 0, "call:agent", 1, 3, "how now"],
            ["call", 1, "bob", 2.2, 2.5, "mhm"],
            ["call", 1, "bob", 4, 6, "well"],
        ],
        [[first, 1, 2, "how"], [first, 2, 3, "now"], [second, 4, 6, "well"]],
    ]
    assert tables(run) == expected

    update_cache(Cache.open(run), {CONVERSATION: []})
    (run / "words.parquet").unlink()
    with refused(run, "segments.parquet exists"):
        pipelines.extract(corpus, run, snap="off")
    (run / "segments.parquet").unlink()
    monkeypatch.setattr(LayerWriter, "_write", lambda *_: pytest.fail("a stream was written"))
    pipelines.extract(corpus, run, snap="off")
    assert tables(run) == expected


@pytest.mark.slow
def test_an_older_run_keeps_the_columns_of_a_cut_that_would_now_be_left_out(corpus, tmp_path, monkeypatch):
    (corpus / "call.csv").write_text("speaker,start,end,mood\nagent,1,3,calm\nbob,4,6,cross\n")
    before = pipelines.extract(corpus, run := tmp_path / "run", snap="off")
    update_cache(Cache.open(run), {CONVERSATION: []})
    (run / "segments.parquet").unlink()
    monkeypatch.setattr(tails, "speaker_goes_on", lambda audio, cut: cut.speaker == "bob")
    assert pipelines.extract(corpus, run, snap="off").equals(before)
    assert before["mood"].tolist() == ["calm", "cross"]
    assert not Cache.open(run).attributes["corpus"]["left_out"]
    assert (run / "segments.parquet").is_file()
