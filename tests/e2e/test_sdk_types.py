"""The answers of every route that the official SDKs call, held strictly to their types."""

import json

import pytest
from agent_apis import anthropic_client
from openai.types import Completion
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import CompactedResponse, ResponseFailedEvent, ResponseInputMessageItem
from reciter import AWAIT_RESULTS, END, Script, write_reciter
from serving import serve

CALLING = ["<think>", "Which?", "</think>", "Let me", " look.", "<tool_call>", "run"]
CALLING += ["<arg_key>", "input", "</arg_key>", "<arg_value>", "ls", "</arg_value>"]
CALLING += ["</tool_call>", AWAIT_RESULTS]
SCHEMA = {"type": "object", "properties": {"input": {"type": "string"}}}
FUNCTION = {"name": "run", "parameters": SCHEMA}
NUMBER = {"name": "number", "schema": {"type": "integer", "minimum": 1, "maximum": 9}}
HISTORY = [
    {"role": "user", "content": "Fix src/a.c."},
    {"role": "assistant", "content": "An old remark. " * 40},
    {"role": "user", "content": "What now?"},
]
COMPACTING = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 500}}

streamed_and_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def each(*cases):
    return pytest.mark.parametrize("fields", cases, ids=lambda fields: "+".join(fields) or "plain")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    scripts = Script(CALLING), Script(["-", " None", END])
    model = write_reciter(tmp_path_factory.mktemp("types") / "reciter.gguf", *scripts)
    flags = ["--max-model-len", "4096", "--threads", "1", "--served-model-name", "m"]
    with serve(model, *flags, "--temp", "0", strict=True) as running:
        yield running


@pytest.fixture
def claude(server):
    with anthropic_client(server) as client:
        yield client


def parts(answer, stream):
    """The client checks an event only as it is read."""
    return list(answer) if stream else [answer]


def raw_events(server, route, **body):
    text = server.client.post(route, body=body | {"stream": True}, cast_to=str)
    return [json.loads(line[5:]) for line in text.splitlines() if line.startswith("data: {")]


def test_models(server, claude):
    for models in (server.client.models, claude.models, claude.beta.models):
        assert [card.id for card in models.list()] == [models.retrieve("m").id] == ["m"]


@streamed_and_not
@each(
    {},
    {"n": 2, "max_tokens": 2},
    {"logprobs": True, "top_logprobs": 2},
    {"tools": [{"type": "function", "function": FUNCTION}]},
    {"functions": [FUNCTION]},
    {"response_format": {"type": "json_schema", "json_schema": NUMBER}},
    {"stream_options": {"include_usage": True}},
    {"extra_body": {"handoff": True}},
)
def test_chat_completions(server, stream, fields):
    create = server.client.chat.completions.create
    chunks = parts(create(model="m", messages=HISTORY, stream=stream, **fields), stream)
    assert any(choice.finish_reason for chunk in chunks for choice in chunk.choices)


@each({}, {"n": 2}, {"logprobs": 2}, {"echo": True})
def test_completions(server, fields):
    reply = server.client.completions.create(model="m", prompt="-", **fields)
    assert reply.choices[0].text.endswith(" None")


@streamed_and_not
@each(
    {},
    {"max_output_tokens": 2},
    {"top_logprobs": 2, "include": ["message.output_text.logprobs", "reasoning.encrypted_content"]},
    {
        "tools": [{"type": "function"} | FUNCTION],
        "tool_choice": {"type": "function", "name": "run"},
    },
    {"tools": [{"type": "custom", "name": "run"}]},
    {"tools": [{"type": "web_search"}, {"type": "shell"}], "tool_choice": "none"},
    {"text": {"format": {"type": "json_schema"} | NUMBER}},
    {
        "reasoning": {"effort": "low", "summary": "auto"},
        "metadata": {"a": "b"},
        "instructions": "x",
    },
    {"context_management": [{"type": "compaction", "compact_threshold": 500}]},
    {"input": [*HISTORY, {"type": "compaction_trigger"}]},
)
def test_responses(server, stream, fields):
    responses = server.client.responses
    request = {"model": "m", "input": HISTORY, "stream": stream} | fields
    last = parts(responses.create(**request), stream)[-1]
    response = last.response if stream else last
    assert responses.retrieve(response.id) == response
    responses.delete(response.id)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("shell", {"commands": '["ls"]'}),
        ("local_shell", {"command": '["ls"]'}),
        ("apply_patch", {"type": "create_file", "path": "a"}),
        ("tool_search", {"query": "a"}),
    ],
)
def test_a_built_in_tools_call_appears_only_whole(tmp_path, tool, arguments):
    script = ["<think>", "</think>", "<tool_call>", tool]
    for key, value in arguments.items():
        script += ["<arg_key>", key, "</arg_key>", "<arg_value>", value, "</arg_value>"]
    script += ["</tool_call>", AWAIT_RESULTS]
    model = write_reciter(tmp_path / "m.gguf", Script(script))
    with serve(model, "--threads", "1", "--temp", "0", strict=True) as server:
        request = {"model": "", "input": "Go.", "tools": [{"type": tool, "execution": "client"}]}
        *_, added, done, last = server.client.responses.create(**request, stream=True)
        assert (added.item.type, added.item.status) == (f"{tool}_call", "in_progress")
        assert done.item == last.response.output[-1]
        assert done.item == added.item.model_copy(update={"status": "completed"})
        cut = server.client.responses.create(**request, max_output_tokens=7)
        assert (cut.status, cut.output) == ("incomplete", [])


@streamed_and_not
@each(
    {},
    {"max_tokens": 2},
    {"stop_sequences": [" look"]},
    {"tools": [{"name": "run", "input_schema": SCHEMA}]},
)
def test_messages(claude, stream, fields):
    request = {"model": "m", "messages": HISTORY, "max_tokens": 99, "stream": stream} | fields
    for messages in (claude.messages, claude.beta.messages):
        assert parts(messages.create(**request), stream)[-1].type in ("message", "message_stop")


@streamed_and_not
@each(
    {"context_management": {"edits": [COMPACTING]}},
    {"context_management": {"edits": [COMPACTING | {"pause_after_compaction": True}]}},
    {"compaction": {"type": "summarize"}},
)
def test_compacted_messages(claude, stream, fields):
    request = {"model": "m", "messages": HISTORY, "max_tokens": 99, "extra_body": fields}
    events = parts(claude.beta.messages.create(**request, stream=stream), stream)
    assert (events[1].content_block if stream else events[0].content[0]).type == "compaction"


def test_counts_of_tokens(server, claude):
    counts = [server.client.responses.input_tokens.count(model="m", input=HISTORY)]
    for messages in (claude.messages, claude.beta.messages):
        counts.append(messages.count_tokens(model="m", messages=HISTORY))
    assert len({count.input_tokens for count in counts}) == 1


# In what follows the SDK's types have no room for what clients rely on, and only a false value
# would fit them. Each answer has that one difference, and no other.


def test_an_echos_first_token_has_no_logprob(server):
    reply = server.post("/v1/completions", prompt="a-", echo=True, logprobs=1)
    logprobs = reply["choices"][0]["logprobs"]
    assert [logprobs[name].pop(0) for name in ("token_logprobs", "top_logprobs")] == [None, None]
    Completion.model_validate(reply)


def test_a_streamed_completion_has_no_finish_reason_until_its_end(server):
    body = {"prompt": "-", "logprobs": 1, "max_tokens": 99, "ignore_eos": True}
    *early, last = raw_events(server, "/completions", **body)
    Completion.model_validate(last)
    for chunk in early:
        (choice,) = chunk["choices"]
        assert choice["finish_reason"] is None
        Completion.model_validate(chunk | {"choices": [choice | {"finish_reason": "stop"}]})


def test_a_compacted_response_has_the_users_messages_as_input_items(server):
    reply = server.post("/v1/responses/compact", input=HISTORY)
    *kept, item = reply["output"]
    assert [ResponseInputMessageItem.model_validate(one).role for one in kept] == ["user", "user"]
    CompactedResponse.model_validate(reply | {"output": [item]})


def test_an_overflow_in_a_streamed_response_has_the_code_that_codex_looks_for(server):
    event = raw_events(server, "/responses", input="x" * 5000)[-1]
    assert event["response"]["error"]["code"] == "context_length_exceeded"
    event["response"]["error"]["code"] = "invalid_prompt"
    ResponseFailedEvent.model_validate(event)


def test_a_streamed_call_of_a_custom_tool_has_the_type_that_a_whole_one_has(server):
    request = {"messages": HISTORY, "tools": [{"type": "custom", "custom": {"name": "run"}}]}
    whole = server.client.chat.completions.create(model="m", **request)
    types = []
    for chunk in raw_events(server, "/chat/completions", **request):
        calls = chunk["choices"][0]["delta"].get("tool_calls", [])
        types += [call.pop("type") for call in calls if "id" in call]
        ChatCompletionChunk.model_validate(chunk)
    assert types == [call.type for call in whole.choices[0].message.tool_calls] == ["custom"]
