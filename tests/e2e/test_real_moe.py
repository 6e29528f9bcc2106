"""Granite 3.1, a trained mixture of experts, by its hub name."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from agent_apis import ChatCompletions, Messages, Responses, Turn
from rank_processes import on_ranks
from serving import DATA, assert_matches_golden, generate, serve_from_hub

pytestmark = pytest.mark.real_model

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
CASES = json.loads((DATA / "granite-golden.json").read_text())["cases"]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = {"get_weather": CITY | {"additionalProperties": False}}
BOSTON = ("get_weather", {"city": "Boston"})
PARIS = ("get_weather", {"city": "Paris"})


@pytest.fixture(scope="module")
def granite():
    with serve_from_hub(MODEL, "--max-model-len", "1024") as server:
        yield server


def begin(api, server, question, stream=False):
    dialogue = api(server, TOOLS, stream)
    # The template's own system prompt has the date in it, and the replies must not depend on that.
    dialogue.history.append({"role": "system", "content": "You are a helpful assistant."})
    dialogue.say(question)
    return dialogue


def ask(dialogue, **fields):
    return dialogue.ask(max_tokens=60, temperature=0, **fields)


def test_answers_a_question(granite):
    reply = granite.client.chat.completions.create(
        model=MODEL,
        messages=[{"role": "user", "content": "What is the capital of France? Answer briefly."}],
        temperature=0,
        max_tokens=30,
    )
    assert "Paris" in reply.choices[0].message.content
    assert reply.choices[0].finish_reason == "stop"


@pytest.mark.parametrize(
    ("api", "stream"), [(ChatCompletions, False), (Messages, True), (Responses, True)]
)
def test_completes_a_tool_loop_from_the_cache(granite, api, stream):
    dialogue = begin(api, granite, "What is the weather in Boston?", stream)
    calling = ask(dialogue)
    assert calling == Turn(calls=[BOSTON])
    dialogue.give_results(calling.ids, '{"temperature": "17 C", "sky": "foggy"}')
    answer = ask(dialogue)
    assert "17" in answer.text
    assert not answer.calls
    assert answer.cached_tokens >= calling.prompt_tokens + calling.reply_tokens - 1


def test_goes_on_calling_after_a_call_that_the_server_does_not_remember(granite):
    dialogue = begin(ChatCompletions, granite, "What is the weather in Rome?")
    function = {"name": "get_weather", "arguments": '{"city": "Rome"}'}
    call = {"id": "1", "type": "function", "function": function}
    dialogue.history.append({"role": "assistant", "tool_calls": [call]})
    dialogue.give_results(["1"], "17 C")
    dialogue.history.append({"role": "assistant", "content": "It is 17 C in Rome."})
    dialogue.say("And in Paris?")
    assert ask(dialogue) == Turn(calls=[PARIS])


def test_streams_two_calls_from_one_list(granite):
    question = "What is the weather in Boston and in Paris?"
    assert ask(begin(ChatCompletions, granite, question, True)) == Turn(calls=[BOSTON, PARIS])


def test_a_named_tool_is_called_although_nothing_asks_for_it(granite):
    dialogue = begin(ChatCompletions, granite, "I live in Paris. Say hello.")
    assert ask(dialogue, strict=True, **dialogue.choosing("get_weather")) == Turn(calls=[PARIS])


def test_writes_no_call_when_none_is_wanted(granite):
    dialogue = begin(ChatCompletions, granite, "What is the weather in Boston?")
    reply = ask(dialogue, tool_choice="none")
    assert "Boston" in reply.text
    assert "get_weather" not in reply.text


@pytest.mark.parametrize("flags", [[], [*on_ranks(2), "--enable-expert-parallel"]], ids=len)
def test_float32_matches_transformers(flags):
    with serve_from_hub(MODEL, "--dtype", "float32", "--max-model-len", "1024", *flags) as server:
        for case in CASES:
            assert_matches_golden(server, case)


def test_a_request_gets_the_same_bits_alone_and_in_a_batch():
    prompts = [case["prompt"][start:] for case in CASES for start in (0, 3)]
    with serve_from_hub(MODEL, "--max-model-len", "1024", "--no-enable-prefix-caching") as server:
        alone = [generate(server, prompt, 12) for prompt in prompts]
        with ThreadPoolExecutor(len(prompts)) as pool:
            assert list(pool.map(lambda prompt: generate(server, prompt, 12), prompts)) == alone
