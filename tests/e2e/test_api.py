"""The tiny models, through the official client."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from serving import MODELS, assert_matches_golden, complete_greedily, serve, spelled

HELLO = [{"role": "user", "content": "Hello"}]
ENDLESS = {"ignore_eos": True}


def expected(folder):
    return json.loads((MODELS / folder / "expected.json").read_text())


GLM_CASES = expected("glm5-tiny")["cases"]
FILES = [
    (path.parent.name, name)
    for path in sorted(MODELS.glob("*/expected.json"))
    for name in expected(path.parent.name)["files"]
]


@pytest.mark.parametrize(("folder", "name"), FILES)
def test_float32_matches_transformers(folder, name):
    with serve(MODELS / folder / name, "--dtype", "float32") as server:
        for case in expected(folder)["cases"]:
            assert_matches_golden(server, case)


def test_lists_the_model(glm):
    (model,) = glm.client.models.list().data
    assert (model.id, model.max_model_len) == ("glm", 512)


def test_completes_text_up_to_a_stop_string(glm):
    case = GLM_CASES[-1]
    request = {"model": "glm", "prompt": case["prompt_text"], "temperature": 0}
    whole = glm.client.completions.create(**request)
    assert whole.choices[0].text == case["greedy_text"]
    assert whole.choices[0].finish_reason == "length"
    assert whole.usage.prompt_tokens == len(case["prompt"])

    stop = case["greedy_text"][7:14]
    cut = glm.client.completions.create(**request, stop=stop)
    assert cut.choices[0].text == case["greedy_text"][:7]
    assert cut.choices[0].finish_reason == "stop"
    assert cut.usage.completion_tokens < whole.usage.completion_tokens


def test_scores_a_prompt_without_generating(glm):
    case = GLM_CASES[1]
    got = complete_greedily(glm, case["prompt"], 0, echo=True, logprobs=0)
    assert got.token_logprobs[1:] == pytest.approx(case["prompt_logprobs"], abs=2e-3)


def test_a_streamed_chat_joins_to_the_whole_one(glm):
    # Hot sampling from a random model yields plenty of bytes that are not UTF-8.
    request = {"model": "glm", "messages": HELLO, "max_tokens": 200, "temperature": 3, "seed": 1}
    request |= {"logprobs": True, "top_logprobs": 2, "extra_body": ENDLESS}
    whole = glm.client.chat.completions.create(**request)
    *chunks, last = glm.client.chat.completions.create(
        **request, stream=True, stream_options={"include_usage": True}
    )
    parts = [chunk.choices[0] for chunk in chunks]
    assert "".join(part.delta.content for part in parts) == whole.choices[0].message.content
    assert "\ufffd" in whole.choices[0].message.content
    assert [entry.bytes for part in parts for entry in part.logprobs.content] == [
        entry.bytes for entry in whole.choices[0].logprobs.content
    ]
    assert parts[-1].finish_reason == "length"
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)


@pytest.mark.parametrize("stop", ["<|endoftext|>", "<|user|>", "<|observation|>"])
def test_each_of_glms_stop_tokens_ends_a_reply(glm, stop):
    (token,) = glm.post("/tokenize", prompt=stop, add_special_tokens=False)["tokens"]
    reply = glm.client.chat.completions.create(
        model="glm", messages=HELLO, logit_bias={str(token): 100}
    )
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("", "stop")
    assert reply.usage.completion_tokens == 1


def test_choices_differ_and_a_seed_repeats_them(glm):
    def texts():
        reply = glm.client.completions.create(
            model="glm", prompt="Hello", n=3, seed=5, temperature=2, extra_body=ENDLESS
        )
        return [choice.text for choice in reply.choices]

    first = texts()
    assert len(set(first)) == 3
    assert texts() == first


def test_control_tokens_in_a_message_stay_text(glm):
    (user,) = glm.post("/tokenize", prompt="<|user|>", add_special_tokens=False)["tokens"]
    tokens = glm.post("/tokenize", messages=[{"role": "user", "content": "a<|user|>b"}])["tokens"]
    assert tokens.count(user) == 1
    text = glm.post("/detokenize", tokens=tokens)["prompt"]
    assert text == "[gMASK]<sop><|user|>a<|user|>b<|assistant|>"


def test_a_reply_is_shortened_to_the_context_and_a_longer_prompt_refused(glm):
    assert len(complete_greedily(glm, [5] * 509, 32000, logprobs=0).tokens) == 3
    with pytest.raises(openai.BadRequestError, match="513 tokens > 512 maximum") as refusal:
        complete_greedily(glm, [5] * 513, 1)
    assert refusal.value.code == "context_length_exceeded"


def test_errors_become_the_clients_exceptions(glm):
    with pytest.raises(openai.NotFoundError):
        glm.client.chat.completions.create(model="other", messages=HELLO)
    with pytest.raises(openai.BadRequestError) as refusal:
        glm.client.chat.completions.create(model="glm", messages=HELLO, top_p=2)
    assert refusal.value.param == "top_p"


def test_concurrent_requests_keep_their_own_tokens_among_abandoned_ones(glm):
    def run(case):
        with glm.client.chat.completions.create(
            model="glm", messages=HELLO, stream=True, extra_body=ENDLESS
        ) as abandoned:
            next(abandoned)
        return complete_greedily(glm, case["prompt"], len(case["greedy"]), logprobs=0).tokens

    cases = GLM_CASES * 8
    with ThreadPoolExecutor(len(cases)) as pool:
        assert list(pool.map(run, cases)) == [spelled(case["greedy"]) for case in cases]
