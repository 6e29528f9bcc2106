"""Each request field that changes an answer elsewhere does so here too, or is refused by name."""

import openai
import pytest
from agent_apis import anthropic_client
from reciter import END, Script, write_reciter
from serving import serve

HELLO = [{"role": "user", "content": "Hello."}]
SCRIPT = Script(["<think>", "Hm.", "</think>", "One", " two", " three", END])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = write_reciter(tmp_path_factory.mktemp("fields") / "reciter.gguf", SCRIPT)
    with serve(model, "--max-model-len", "256", "--threads", "1") as running:
        yield running


def chat(server, **fields):
    request = {"messages": HELLO, "temperature": 0, "max_tokens": 16} | fields
    return server.post("/v1/chat/completions", **request)


def answer(server, **fields):
    return chat(server, **fields)["choices"][0]["message"]["content"]


def tokens_of(server, text):
    return server.post("/tokenize", prompt=text, add_special_tokens=False)["tokens"]


def test_bans_and_a_least_length_change_the_tokens(server):
    (letter,) = tokens_of(server, "a")
    favoured = {"prompt": "x", "temperature": 0, "max_tokens": 4, "logit_bias": {letter: 100}}

    def text(**fields):
        return server.post("/v1/completions", **favoured | fields)["choices"][0]["text"]

    assert text() == "aaaa"
    assert text(bad_words=["aaa"]) == "aa"
    assert text(allowed_token_ids=tokens_of(server, "b")) == "bbbb"
    assert text(stop=["a"], min_tokens=2, include_stop_str_in_output=True) == "aaa"
    assert chat(server)["usage"]["completion_tokens"] == 6
    assert chat(server, min_tokens=9)["usage"]["completion_tokens"] == 10


def test_llama_cpps_fields(server):
    assert answer(server, grammar='root ::= "yes"') == "yes"
    assert answer(server, grammar="", json_schema={"const": 7}) == "7"
    assert answer(server, max_tokens=None, n_predict=3) == "One"


def test_zero_is_a_value_of_top_p_and_of_max_tokens(server):
    assert answer(server, temperature=50, top_p=0, seed=1) == "One two three"
    warm = {"model": server.model, "messages": [{"role": "user", "content": "Warm up."}]}
    messages = anthropic_client(server).messages
    first, second = (messages.create(**warm, max_tokens=0) for _ in range(2))
    assert (first.content, first.stop_reason, first.usage.output_tokens) == ([], "max_tokens", 0)
    assert second.usage.input_tokens == 1


def test_messages_takes_both_spellings_of_stop(server):
    reply = server.post("/v1/messages", messages=HELLO, temperature=0, stop=[" three"])
    assert (reply["content"][-1]["text"], reply["stop_sequence"]) == ("One two", " three")


def test_prompt_logprobs_are_those_of_an_echo(server):
    prompt = server.post("/tokenize", messages=HELLO)["tokens"]
    echoed = server.post("/v1/completions", prompt=prompt, echo=True, logprobs=0, max_tokens=0)
    expected = echoed["choices"][0]["logprobs"]["token_logprobs"]
    reply = chat(server, prompt_logprobs=2, logprobs=True, top_logprobs=1)
    completion = server.post("/v1/completions", prompt=prompt, prompt_logprobs=2)["choices"][0]
    assert completion["logprobs"] is None
    assert len(reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]) == 1
    for scores in (reply["prompt_logprobs"], completion["prompt_logprobs"]):
        assert scores[0] is None
        own = [at[str(token)] for at, token in zip(scores[1:], prompt[1:], strict=True)]
        assert [entry["logprob"] for entry in own] == pytest.approx(expected[1:])
        assert all({1, 2} <= {entry["rank"] for entry in at.values()} for at in scores[1:])


@pytest.mark.parametrize("stream", [False, True])
def test_responses_gives_the_logprobs_of_its_text_alone(server, stream):
    request = {"input": "Hello.", "temperature": 0, "top_logprobs": 2, "model": server.model}
    reply = server.client.responses.create(**request, stream=stream)
    (part,) = (list(reply)[-1].response if stream else reply).output[-1].content
    assert [entry.token for entry in part.logprobs] == ["One", " two", " three"]
    assert {len(entry.top_logprobs) for entry in part.logprobs} == {2}


def test_a_prompt_is_cut_only_on_request(server):
    request = {"prompt": "abcdef", "echo": True, "max_tokens": 0, "truncate_prompt_tokens": 2}
    assert server.post("/v1/completions", **request)["choices"][0]["text"] == "ef"
    assert chat(server, truncate_prompt_tokens=3)["usage"]["prompt_tokens"] == 3
    turn = [{"role": "user", "content": "x" * 100}, {"role": "assistant", "content": "y"}]
    with pytest.raises(openai.BadRequestError, match="too long"):
        server.post("/v1/responses", input=turn * 3 + HELLO)
    cut = server.post("/v1/responses", input=turn * 3 + HELLO, truncation="auto")
    kept = server.post("/v1/responses/input_tokens", input=turn + HELLO)
    assert cut["usage"]["input_tokens"] == kept["input_tokens"]


@pytest.mark.parametrize(
    ("name", "refused", "harmless"),
    [
        ("use_beam_search", True, False),
        ("best_of", 4, 1),
        ("chat_template", "{{ messages }}", ""),
        ("echo", True, False),
        ("modalities", ["text", "audio"], ["text"]),
        ("mirostat", 2, 0),
        ("typical_p", 0.5, 1.0),
        ("top_n_sigma", 1, -1),
        ("lora", [{"id": 0}], []),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(server, name, refused, harmless):
    assert answer(server, **{name: harmless}) == "One two three"
    with pytest.raises(openai.BadRequestError) as refusal:
        chat(server, **{name: refused})
    assert (refusal.value.param, refusal.value.code) == (name, "unsupported_value")


def test_both_clients_read_the_models_card(server):
    assert server.client.models.retrieve(server.model).id == server.model
    assert anthropic_client(server).models.retrieve(server.model).max_input_tokens == 256
    with pytest.raises(openai.NotFoundError):
        server.client.models.retrieve("other")
