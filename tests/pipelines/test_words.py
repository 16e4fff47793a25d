"""`--encoder text:MODEL`, with small random models that need no download."""

import json
import string

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.support.corpora import write_call
from tests.support.runs import refused
from turnprobe import pipelines
from turnprobe.extract import Cache, UserError
from turnprobe.extract.encoders.alignment import word_frames
from turnprobe.extract.encoders.words import plain_words
from turnprobe.pipelines.device_checks.random_models import random_model

WORDS = [(1.0, 1.4, "so"), (1.4, 2.0, "it's"), (2.3, 2.61, "on"), (2.61, 3.0, "monday")]
SIGNS = ["<s>", *string.ascii_letters, *string.punctuation]


def save_language_model(folder, config):
    letters = Tokenizer(models.BPE({sign: number for number, sign in enumerate(SIGNS)}, []))
    letters.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=letters, bos_token="<s>").save_pretrained(folder)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def language(tmp_path_factory):
    config = transformers.GPT2Config(vocab_size=len(SIGNS), n_embd=16, n_layer=2, n_head=2, initializer_range=0.3)
    return save_language_model(tmp_path_factory.mktemp("models") / "lm", config)


def corpus_of(folder, words, timed=True):
    write_call(folder, "call", [("ann", 0, 1, 3), ("bob", 1, 5, 7)], seconds=9)
    (folder / "call.rttm").unlink()
    rows = [("ann", 0, *word) for word in words] if timed else [("ann", 0, 1, 3, " ".join(word[2] for word in words))]
    columns = ["speaker", "channel", "start", "end", "word" if timed else "text"]
    pd.DataFrame([*rows, ("bob", 1, 5, 7, "good")], columns=columns).to_csv(folder / "call.csv", index=False)
    return folder


def states_of(folder, words, language, **options):
    corpus, run = corpus_of(folder / "corpus", words), folder / "run"
    cuts = pipelines.extract(corpus, run, f"text:{language}", snap="off", bases=[], **options)
    return Cache.open(run).read("lm", 2, cuts["cut"][0])


def test_a_frame_has_the_state_of_the_words_finished_by_then_and_nothing_of_later_ones(language, tmp_path):
    found, model = states_of(tmp_path / "a", WORDS, language), transformers.AutoModel.from_pretrained(language)
    for frame, states in enumerate(found):
        heard = "".join(word for _, end, word in WORDS if round(end - 1, 3) <= (frame + 1) / 25)
        with torch.inference_mode():
            expected = model(torch.tensor([[0, *map(SIGNS.index, heard)]])).last_hidden_state[0, -1]
        np.testing.assert_allclose(states, expected, atol=3e-3)

    other = states_of(tmp_path / "b", [*WORDS[:3], (2.61, 3.0, "friday")], language)
    assert np.flatnonzero(np.abs(other - found).max(axis=1) > 3e-3)[0] == 49  # the frame that ends with that word
    later = states_of(tmp_path / "c", WORDS, language, encoder_options="lag_ms=120")
    np.testing.assert_array_equal(later[3:], found[:-3])


def test_a_full_stop_or_a_capital_changes_nothing(language, tmp_path):
    written = [(*word[:2], text) for word, text in zip(WORDS, ["“So,", "It\u2019s", "on", "Monday."], strict=True)]
    np.testing.assert_array_equal(
        states_of(tmp_path / "a", written, language), states_of(tmp_path / "b", WORDS, language)
    )
    assert plain_words("Well… [laughs] 'yes' -- हाँ। <unk>?") == ["well", "yes", "हाँ"]


def test_a_model_that_reads_ahead_and_a_corpus_without_word_times_are_refused(language, tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=len(SIGNS), initializer_range=0.3, **sizes)
    with pytest.raises(UserError, match="reads the words ahead"):
        states_of(tmp_path, WORDS, save_language_model(tmp_path / "bert", config))
    corpus = corpus_of(tmp_path / "untimed", WORDS, timed=False)
    with refused(tmp_path, "align=MODEL"):
        pipelines.extract(corpus, tmp_path / "run", f"text:{language}", snap="off")


def test_the_aligner_finds_planted_words_and_lets_an_unknown_one_take_any_letters():
    heard = "__a_bb_|__b_b|_ca__|__"  # "ab bb 42"
    log_chances = np.log(0.02 + 0.9 * np.eye(5)[["_|abc".index(sign) for sign in heard]])
    assert word_frames(log_chances, [[2, 3], [3, 3], []], 0, 1).tolist() == [[2, 7], [10, 13], [15, 19]]
    assert word_frames(log_chances[:3], [[2, 3], [3, 3]], 0, 1) is None


def test_aligned_words_are_published_and_a_second_model_takes_them_over(language, tmp_path, monkeypatch):
    model, extractor = random_model("wav2vec2", 32)
    model.config.update({"vocab_size": 29, "pad_token_id": 0})
    (tmp_path / "vocab.json").write_text(
        json.dumps({s: n for n, s in enumerate(["<pad>", "|", "'", *string.ascii_uppercase])})
    )
    for part in (
        transformers.Wav2Vec2ForCTC(model.config),
        extractor,
        transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json"),
    ):
        part.save_pretrained(tmp_path / "ctc")
    corpus, run = corpus_of(tmp_path / "corpus", WORDS, timed=False), tmp_path / "run"
    options = {"snap": "off", "bases": [], "encoder_options": {"align": str(tmp_path / "ctc")}}
    cuts = pipelines.extract(corpus, run, f"text:{language}", **options)
    words = pd.read_parquet(run / "words.parquet").merge(cuts, on="cut", suffixes=("", "_of_cut"))
    assert words["word"].tolist() == ["so", "it's", "on", "monday", "good"]
    assert words.eval("start_of_cut <= start < end <= end_of_cut").all()

    monkeypatch.setattr("turnprobe.extract.encoders.alignment.Aligner.times", None)
    pipelines.extract(corpus, run, f"again=text:{language}", **options)
    np.testing.assert_array_equal(*(Cache.open(run).read_layer(name, 1) for name in ("lm", "again")))
