"""One pass over a trie must give what stock Transformers gives with one pass per label."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from stella_cli.config.model import ModelSpec
from stella_cli.models.build import build_model
from stella_cli.models.label_trie import LabelTrie, label_tokens
from stella_cli.runtime.errors import InputError
from tests import tiny
from tests.hosted import hosted_scores

LABELS = ("walk", "walk fast", "walk fast left", "walk slow", "run fast", "sitting", "Sitting", "größer werden")


@pytest.mark.parametrize("family", tiny.CONFIGS)
@pytest.mark.parametrize(
    ("layout", "label_text", "tokens"), [("paper", "name", 3), ("prefix", "name", 3), ("prefix", "alias", 1)]
)
def test_one_pass_equals_a_plain_pass_per_label(tmp_path, family, layout, label_text, tokens):
    folder = tiny.write_llm(tmp_path, family)
    spec = ModelSpec(backbone=str(folder), layout=layout, label_text=label_text, tokens=tokens)
    model = build_model(spec, tiny.signature(LABELS)).eval()
    window = torch.randn(2, 6, 50)
    with torch.no_grad():
        ours = model(window).scores
        sensor = model.projector(model.tower(window)[0])
    stock = AutoModelForCausalLM.from_pretrained(folder).eval()
    expected = hosted_scores(stock, sensor, model.prompt_tokens, model.label_tokens, paper=layout == "paper")
    torch.testing.assert_close(ours, expected, atol=2e-4, rtol=0)
    assert ours.std(1).min() > 1e-3
    if layout == "prefix":
        torch.testing.assert_close(ours.exp().sum(1), torch.ones(2))


@pytest.mark.parametrize("layout", ["paper", "prefix"])
def test_no_prompt_and_fewer_blocks(tiny_llm, layout):
    spec = ModelSpec(backbone=str(tiny_llm), layout=layout, prompt="", llm_depth=1, label_text="generic", tokens=2)
    model = build_model(spec, tiny.signature()).eval()
    window = torch.randn(2, 6, 50)
    stock = AutoModelForCausalLM.from_pretrained(tiny_llm, n_layer=1).eval()
    sensor = model.projector(model.tower(window)[0])
    expected = hosted_scores(stock, sensor, [], model.label_tokens, paper=layout == "paper")
    torch.testing.assert_close(model(window).scores, expected, atol=2e-4, rtol=0)


def test_attention_that_we_do_not_reproduce_is_refused(tmp_path):
    sizes = tiny.CONFIGS["llama"] | {"head_dim": 16, "sliding_window": 2}
    with pytest.raises(InputError, match="kind of attention"):
        build_model(ModelSpec(backbone=str(tiny.write_llm(tmp_path, "mistral", **sizes))), tiny.signature())


def encode(text):
    return [ord(character) for character in text.strip()]


@given(
    st.lists(st.text("abAB_", min_size=1, max_size=4), min_size=2, max_size=12, unique=True),
    st.sampled_from(["name", "alias", "generic"]),
)
def test_any_labels_get_distinct_paths_through_the_trie(labels, style):
    sequences = label_tokens(labels, style, encode, end_token=0, vocabulary=200)
    assert not any(a == b[: len(a)] for i, a in enumerate(sequences) for j, b in enumerate(sequences) if i != j)
    trie = LabelTrie.build(sequences, branches_only=True)
    assert len(set(zip(*trie.uses(), strict=True))) == len(labels)
    assert all(node[:depth] in trie.run for node in trie.read for depth in range(1, len(node) + 1))


def test_an_alias_is_the_word_that_sets_a_label_apart():
    words = {"walking": 1, "left": 2, "right": 3, "sitting": 4}
    aliases = label_tokens(
        ["walking left", "walking right", "sitting"], "alias", lambda text: [words[w] for w in text.split()], 0, 9
    )
    assert aliases == [(2,), (3,), (4,)]
