import re
import shutil
import subprocess

import jiwer
import numpy as np
import pandas as pd
import pytest
from pytest import approx

from turnprobe.analysis.asr.contrasts import wer_tables, with_holm
from turnprobe.analysis.wer import normalise, wer
from turnprobe.extract.corpus.tags import respell, unknown_tags


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don\u2019t  STOP, well-known 'Bob'!", "don't stop well known bob"),
        ("<laugh> yes [noise in the room] no<unk>", "yes no"),
        ("Cafe\u0301 नमस्ते 42", "café नमस्ते 42"),
        ("so (sobs) (I think) &=coughs &=nods {NS} well", "so i think well"),
    ],
)
def test_the_normaliser_keeps_only_words(text, words):
    assert normalise(respell(text)) == words


def test_other_spellings_become_tags():
    text = respell("[Laughter] a (sobs) b &=coughs <Lip-smack/> *sighs* [sneezes]", ["<sneezes>"])
    tags = ["<laugh>", "<cry>", "<cough>", "<smack>", "<sigh>", "<sneezes>"]
    assert normalise(text, keep=tags) == "<laugh> a <cry> b <cough> <smack> <sigh> <sneezes>"
    assert unknown_tags("<unk> <laughs> <laff> [door] <noise>", []) == ["<laff>"]


def misheard(count):
    rng, vocabulary = np.random.default_rng(0), [f"w{number}" for number in range(300)]
    references = [list(rng.choice(vocabulary, rng.integers(1, 14))) for _ in range(count)]
    edits = (lambda w: [w], lambda w: [], lambda w: [rng.choice(vocabulary)], lambda w: [w, rng.choice(vocabulary)])
    hypotheses = [
        [new for w in words for new in edits[rng.choice(4, p=(0.7, 0.08, 0.15, 0.07))](w)] for words in references
    ]
    return [" ".join(words) for words in references], [" ".join(words) for words in hypotheses]


def test_wer_is_total_errors_over_total_words():
    assert wer(["a b c d", "e", "<laugh>"], ["a x c", "e", "oh"]) == approx(100 * 3 / 5)
    assert wer(*misheard(200)) == approx(100 * jiwer.wer(*misheard(200)))


@pytest.mark.skipif(not shutil.which("sctk"), reason="needs sclite, from Debian's sctk")
def test_wer_agrees_with_sclite(tmp_path):
    for name, texts in zip(("ref", "hyp"), misheard(1000), strict=True):
        (tmp_path / name).write_text("".join(f"{text} (s_{number})\n" for number, text in enumerate(texts)))
    command = ["sctk", "sclite", "-r", "ref", "trn", "-h", "hyp", "trn", "-i", "spu_id", "-o", "rsum", "stdout"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    _, words, _, _, _, _, errors, _ = map(int, re.findall(r"\d+", re.search(r"\| Sum .*", report)[0]))
    assert wer(*misheard(1000)) == approx(100 * errors / words)


def test_contrasts_are_paired():
    references, hypotheses = misheard(120)
    rows = [
        (condition, seed, f"u{number}", number % 10, reference, hypothesis + extra)
        for condition, extra in (("a", ""), ("same", ""), ("worse", " oh"))
        for seed in (0, 1)
        for number, (reference, hypothesis) in enumerate(zip(references, hypotheses, strict=True))
    ]
    table = pd.DataFrame(rows, columns=["condition", "seed", "cut", "speaker", "reference", "hypothesis"])
    found = wer_tables(table.sample(frac=1, random_state=0), {"one": [("same", "a"), ("worse", "a")]}, draws=2000)
    same, worse = found["contrasts"].itertuples()
    assert (same.value, same.low, same.high, same.p) == (0, 0, 0, 1)
    assert worse.value == approx(wer(references, [f"{text} oh" for text in hypotheses]) - wer(references, hypotheses))
    assert 0 < worse.low < worse.value < worse.high
    assert worse.p_adjusted == approx(2 * worse.p)


def test_holm_runs_over_each_family():
    table = pd.DataFrame({"family": list("aaab"), "p": [0.01, 0.04, 0.03, 0.04]})
    assert with_holm(table)["p_adjusted"].tolist() == approx([0.03, 0.06, 0.06, 0.04])


def test_a_script_without_spaces_is_scored_by_character():
    reference, hypothesis = "今天下午我们去图书馆看书", "今天下午我们去图书馆看树"
    assert wer([reference], [hypothesis]) == approx(100 * jiwer.cer(reference, hypothesis))
    assert wer(["用 the iPhone 拍"], ["用the phone拍"]) == 25
