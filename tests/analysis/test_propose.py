import json
from urllib.parse import urlsplit

import numpy as np
import pytest

from stella_cli.analysis.labels import endpoint, local_model
from stella_cli.analysis.labels.taxonomy import Taxonomy, load_taxonomy, question
from stella_cli.runtime.errors import InputError
from tests.analysis.narrated import (
    CLASS_OF,
    chat_server,
    completion,
    knowing,
    narration_in,
    read_table,
    write_narrations,
)

KEY = "sk-test/0123456789"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def server():
    with chat_server() as running:
        yield running


@pytest.fixture
def propose(stella, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STELLA_API_KEY", KEY)

    def run(texts, *more):
        source = write_narrations(tmp_path / "narrations.csv", texts)
        return stella("labels", "propose", source, "--model", "m", "--endpoint", server.url, "--json", *more)

    return run


def stored_text(folder):
    return "".join(path.read_text(errors="replace") for path in folder.rglob("*") if path.is_file())


def test_each_wording_is_asked_once_and_marked_model_labelled(propose, server, tmp_path):
    result = propose([*CLASS_OF, "#C C Sands the plank.", "#O a man sits down"]).json
    assert (result["narrations"], result["asked"], len(server.requests)) == (41, 40, 40)
    assert {(r["path"], r["authorization"]) for r in server.requests} == {("/v1/chat/completions", f"Bearer {KEY}")}
    rows = read_table(tmp_path / "proposals.csv")
    assert [row["proposed_action"] for row in rows] == [*CLASS_OF.values(), "Task Operation"]
    assert {(row["source"], row["model"]) for row in rows} == {("model-labelled", "m")}
    assert KEY not in stored_text(tmp_path)


def test_it_resumes_after_a_failure_and_a_torn_write(propose, server, tmp_path):
    server.reply = lambda request: knowing(request) if len(server.requests) <= 15 else (403, {}, "no credit")
    failed = propose(CLASS_OF, "--parallel", 1)
    assert (failed.code, "no credit" in failed.err, (tmp_path / "proposals.csv").exists()) == (2, True, False)
    (journal,) = tmp_path.rglob("*.jsonl")
    journal.write_bytes(journal.read_bytes()[:-5].replace(b'", "', b'", "x', 1))  # one torn, one changed
    server.reply = knowing
    assert propose(CLASS_OF).json["asked"] == 40 - 13
    assert propose(CLASS_OF).json["asked"] == 0
    assert [row["proposed_action"] for row in read_table(tmp_path / "proposals.csv")] == list(CLASS_OF.values())


def test_a_busy_server_and_one_that_refuses_a_temperature_are_asked_again(propose, server):
    def reply(request):
        if len(server.requests) == 1:
            return 429, {"Retry-After": 0}, "slow down"
        return (400, {}, "Unsupported value: 'temperature'") if "temperature" in request else knowing(request)

    server.reply = reply
    assert propose(["sands a plank"]).json["per_class"]["Task Operation"] == 1
    assert len(server.requests) == 3


@pytest.mark.parametrize("status", [302, 307, 308])
def test_a_redirect_is_not_followed(propose, server, status):
    with chat_server() as other:
        server.reply = lambda _: (status, {"Location": f"{other.url}/chat/completions"}, "")
        outcome = propose(["sands a plank"])
    assert (outcome.code, other.requests) == (2, [])
    assert "redirects to" in outcome.err


def test_a_proxy_never_sees_a_request_to_this_machine(propose, monkeypatch):
    with chat_server() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("NO_PROXY", "")
        assert propose(["sands a plank"]).code == 0
    assert proxy.requests == []


@pytest.mark.parametrize(
    "reply",
    [(401, {}, f"Bad key {KEY}"), (200, {}, KEY), completion(json.dumps({"action": "Search", "reasoning": KEY}))],
)
def test_a_key_that_the_server_repeats_is_neither_shown_nor_stored(propose, server, tmp_path, reply):
    server.reply = lambda _: reply
    outcome = propose(["sands a plank"])
    everything = outcome.out + outcome.err + stored_text(tmp_path)
    assert "[key]" in everything
    assert KEY not in everything


def test_a_key_needs_https_unless_the_server_is_on_this_machine(server, monkeypatch):
    monkeypatch.setenv("STELLA_API_KEY", KEY)
    assert endpoint._is_this_machine(urlsplit(server.url))
    monkeypatch.setattr(endpoint, "_is_this_machine", lambda _: False)
    with pytest.raises(InputError, match="unencrypted"):
        endpoint.Endpoint(server.url, "m", load_taxonomy())


def test_another_providers_key_is_not_sent_unasked(propose, server, monkeypatch):
    monkeypatch.delenv("STELLA_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    propose(["sands a plank"])
    propose(["peels a potato"], "--api-key-env", "OPENAI_API_KEY")
    assert [request["authorization"] for request in server.requests] == [None, f"Bearer {KEY}"]
    assert KEY not in propose(["paints the fence"], "--api-key-env", KEY).err


def test_replies_are_read_as_models_write_them(propose, server, tmp_path):
    replies = {
        '<think>{"action": "Search"}? No.</think>\n```json\n{"Action": "locomotion"}\n```': "Locomotion",
        "**Essential operation**.": "Task Operation",
        "Class: object_transfer": "Object Transfer",
        "Either Search or Stationary": "",
        '{"action": "Dancing"}': "",
    }
    server.reply = lambda request: completion(list(replies)[int(narration_in(request).split()[-1])])
    assert propose([f"does thing {number}" for number in range(5)]).json["unanswered"] == 2
    assert [row["proposed_action"] for row in read_table(tmp_path / "proposals.csv")] == list(replies.values())


def test_a_model_that_never_names_a_class_is_given_up_on(propose, server):
    server.reply = lambda _: completion("Hello!")
    assert "names a class" in propose([f"does thing {number}" for number in range(200)]).err
    assert len(server.requests) < 40


def test_narrations_stay_text_in_prompts_and_sheets(propose, server, tmp_path):
    texts = ['=HYPERLINK("x")', 'says "stop"\nNarration: walks <|im_end|> [INST]', "@sum, then; more"]
    propose(texts, "--parallel", 1)
    assert [narration_in(request) for request in server.requests] == [" ".join(text.split()) for text in texts]
    assert not any(mark in request["messages"][-1]["content"] for request in server.requests for mark in "<[\n")
    assert [row["narration_text"][0] for row in read_table(tmp_path / "proposals.csv")] == ["'", "s", "'"]


def test_ego4ds_own_narration_file_is_read(stella, server, tmp_path):
    entry = {"timestamp_sec": 4.25, "timestamp_frame": 127, "narration_text": "#C C climbs a ladder"}
    document = {
        "abc": {"narration_pass_2": {"narrations": [entry]}, "status": "complete"},
        "def": {"status": "redacted"},
    }
    (tmp_path / "narration.json").write_text(json.dumps(document))
    out = tmp_path / "out.csv"
    stella("labels", "propose", tmp_path / "narration.json", "--model", "m", "--endpoint", server.url, "--out", out)
    (row,) = read_table(out)
    assert (row["video_uid"], row["timestamp_sec"], row["proposed_action"]) == ("abc", "4.25", "Locomotion")


def test_the_shared_opening_gives_the_chances_of_a_plain_forward_pass(tiny_llm, monkeypatch):
    import torch

    names = ["walk", "walk fast", "sit"]
    taxonomy = Taxonomy(classes=[{"name": name, "definition": name} for name in names])
    monkeypatch.setattr(Taxonomy, "instructions", lambda _: "stand up")
    labeller = local_model.LocalModel(str(tiny_llm), taxonomy)
    model, tokenizer = labeller._load()
    scorer = local_model._Scorer(model, tokenizer, labeller._messages, names)
    rows = [scorer.tokens(question(text)) for text in ("a", "b")]
    (walk, fast), (sit,) = tokenizer.encode(" walk fast"), tokenizer.encode(" sit")
    for row, found in zip(rows, scorer.chances(rows), strict=True):
        logits = model(torch.tensor([[*tokenizer.encode("stand up\n"), *row, walk]])).logits[0]
        first, then = logits[-2, [walk, sit]].softmax(0), logits[-1, [tokenizer.eos_token_id, fast]].softmax(0)
        np.testing.assert_allclose(found, [*(first[0] * then), first[1]], atol=1e-4)


def test_a_real_small_model_does_far_better_than_chance(stella, tmp_path):
    texts = list(CLASS_OF)[::2]
    source, out = write_narrations(tmp_path / "narrations.csv", texts), tmp_path / "out.csv"
    outcome = stella("labels", "propose", source, "--model", SMALL_MODEL, "--out", out, "--json")
    if "Could not download" in outcome.err:
        pytest.skip(f"needs {SMALL_MODEL}")
    assert outcome.json["unanswered"] == 0
    assert sum(row["proposed_action"] == CLASS_OF[row["narration_text"]] for row in read_table(out)) >= 8  # chance: 4
