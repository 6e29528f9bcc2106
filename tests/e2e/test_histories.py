"""Whatever a client keeps in its history is taken, and reaches the model as text."""

import base64
import json

import openai
import pytest
from reciter import AWAIT_RESULTS, END, Script, write_reciter
from serving import serve

CALL = ["<tool_call>", "shell", "<arg_key>", "commands", "</arg_key>", "<arg_value>", '["ls"]']
CALLING = Script(
    ["<think>", "Go.", "</think>", *CALL, "</arg_value>", "</tool_call>", AWAIT_RESULTS]
)
ANSWERING = Script(["<think>", "Seen.", "</think>", "Done.", END], cue=AWAIT_RESULTS)
GO = {"role": "user", "content": "Go."}
SHELL = {"type": "object", "properties": {"commands": {"type": "array"}}}
NOTES = base64.b64encode("Café notes".encode()).decode()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = write_reciter(tmp_path_factory.mktemp("histories") / "m.gguf", CALLING, ANSWERING)
    with serve(model, "--max-model-len", "4096", "--threads", "1") as running:
        yield running


def respond(server, items, **fields):
    return server.post("/v1/responses", input=items, temperature=0, **fields)


def prompt_for(server, part):
    tokens = server.post("/tokenize", messages=[{"role": "user", "content": [part]}])["tokens"]
    return server.post("/detokenize", tokens=tokens)["prompt"]


def cached_share(reply, before):
    cached = reply["usage"]["input_tokens_details"]["cached_tokens"]
    return cached / (before["usage"]["total_tokens"] - 1)


@pytest.mark.parametrize(
    ("part", "shown"),
    [
        ({"type": "image_url", "image_url": {"url": "data:image/png;base64,QQQQ"}}, "image"),
        ({"type": "input_audio", "input_audio": {"data": "QQQQ"}}, "cannot"),
        ({"type": "file", "file": {"file_data": "data:application/pdf;base64,QQQQ"}}, "cannot"),
        ({"type": "input_file", "file_data": f"data:text/plain;base64,{NOTES}"}, "Café notes"),
        ({"type": "document", "source": {"type": "text", "data": "Café notes"}}, "Café notes"),
        ({"type": "search_result", "content": [{"type": "text", "text": "Found"}]}, "Found"),
        ({"type": "web_search_result", "title": "Found", "encrypted_content": "QQQQ"}, "Found"),
    ],
)
def test_any_part_is_text_or_a_note_in_every_api(server, part, shown):
    prompt = prompt_for(server, part)
    assert shown in prompt
    assert "QQQQ" not in prompt
    messages = [{"role": "user", "content": [part]}]
    count = server.post("/tokenize", messages=messages)["count"]
    assert server.post("/v1/messages/count_tokens", messages=messages)["input_tokens"] == count
    assert server.post("/v1/responses/input_tokens", input=messages)["input_tokens"] == count


def test_each_of_thousands_of_parallel_calls_costs_only_its_own_tokens(server):
    def history(count):
        function = {"name": "shell", "arguments": "{}"}
        calls = [{"id": f"{i:04}", "type": "function", "function": function} for i in range(count)]
        results = [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in calls]
        return [GO, {"role": "assistant", "tool_calls": calls}, *results]

    one, two, many = (server.post("/tokenize", messages=history(n))["count"] for n in (1, 2, 2000))
    assert many == one + 1999 * (two - one)
    with pytest.raises(openai.BadRequestError, match=f"too long: {many} tokens > 4096"):
        server.post("/v1/chat/completions", messages=history(2000))


def test_a_failed_tool_is_told_from_a_quiet_one(server):
    def count(**flag):
        call = {"type": "tool_use", "id": "1", "name": "shell", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "1", **flag}
        turns = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        return server.post("/v1/messages/count_tokens", messages=[GO, *turns])["input_tokens"]

    assert count(is_error=True) == count(content="The tool call failed.") > count()


def test_functions_get_a_function_call(server):
    request = {"temperature": 0, "functions": [{"name": "shell", "parameters": SHELL}]}
    (choice,) = server.post("/v1/chat/completions", messages=[GO], **request)["choices"]
    assert choice["finish_reason"] == "function_call"
    assert json.loads(choice["message"]["function_call"]["arguments"]) == {"commands": ["ls"]}
    history = [GO, choice["message"], {"role": "function", "name": "shell", "content": "a.py"}]
    reply = server.post("/v1/chat/completions", messages=history, **request)
    assert reply["choices"][0]["message"]["content"] == "Done."


def test_chat_has_custom_tools(server):
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "pwd"}}
    tool = {"type": "custom", "custom": {"name": "shell", "format": grammar}}
    request = {"temperature": 0, "tools": [tool], "tool_choice": tool}
    message = server.post("/v1/chat/completions", messages=[GO], **request)["choices"][0]["message"]
    (call,) = message["tool_calls"]
    assert (call["type"], call["custom"]) == ("custom", {"name": "shell", "input": "pwd"})
    history = [GO, message, {"role": "tool", "tool_call_id": call["id"], "content": "/"}]
    reply = server.post("/v1/chat/completions", messages=history, temperature=0, tools=[tool])
    assert reply["choices"][0]["message"]["content"] == "Done."


def test_a_shell_loop_goes_on_from_a_stored_response_or_its_items(server):
    tools = [{"type": "shell"}]
    first = respond(server, "Go.", tools=tools)
    call = first["output"][-1]
    assert (call["type"], call["action"]) == ("shell_call", {"commands": ["ls"]})
    output = [{"stdout": "a.py", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
    result = {"type": "shell_call_output", "call_id": call["call_id"], "output": output}
    references = [{"type": "item_reference", "id": item["id"]} for item in first["output"]]
    replies = [
        respond(server, [result], tools=tools, previous_response_id=first["id"]),
        respond(server, [GO, *references, result], tools=tools),
        respond(server, [GO, *first["output"], result], tools=tools),
    ]
    assert cached_share(replies[0], first) == 1
    assert {reply["output"][-1]["content"][0]["text"] for reply in replies} == {"Done."}
    assert len({reply["usage"]["input_tokens"] for reply in replies}) == 1

    assert server.client.responses.retrieve(first["id"]).output[-1].call_id == call["call_id"]
    server.client.responses.delete(first["id"])
    for gone in (first, respond(server, "Go.", store=False)):
        with pytest.raises(openai.BadRequestError, match="is not stored"):
            respond(server, [result], previous_response_id=gone["id"])


def test_items_of_other_tools_are_taken(server):
    patch = {"type": "delete_file", "path": "a"}
    items = [
        GO,
        {"type": "mcp_call", "id": "1", "name": "find", "arguments": "{}", "output": "Found"},
        {"type": "local_shell_call", "call_id": "2", "action": {"command": ["ls"]}},
        {"type": "local_shell_call_output", "id": "2", "output": "a"},
        {"type": "apply_patch_call", "call_id": "3", "operation": patch},
        {"type": "apply_patch_call_output", "call_id": "3", "status": "failed"},
        {"type": "computer_call", "call_id": "4", "action": {"type": "screenshot"}},
        {"type": "computer_call_output", "call_id": "4", "output": {"type": "computer_screenshot"}},
    ]
    assert respond(server, items)["output"][-1]["content"][0]["text"] == "Done."


def test_a_tool_that_comes_late_leaves_the_cache_whole(server):
    tools = [{"type": "function", "name": "shell", "parameters": SHELL}]
    late = [{"type": "function", "name": "fetch", "description": "x" * 200}]
    first = respond(server, [GO], tools=tools)
    call_id = first["output"][-1]["call_id"]
    result = {"type": "function_call_output", "call_id": call_id, "output": ""}
    for loading in (
        [result, {"type": "additional_tools", "role": "developer", "tools": late}],
        [{"type": "tool_search_output", "call_id": call_id, "tools": late}],
    ):
        reply = respond(server, [GO, *first["output"], *loading], tools=tools)
        assert cached_share(reply, first) >= 1
        assert reply["usage"]["input_tokens"] > first["usage"]["total_tokens"] + 200


def test_a_deferred_tool_is_listed_if_nothing_can_load_it(server):
    def count(*tools):
        return server.post("/v1/messages/count_tokens", messages=[GO], tools=tools)["input_tokens"]

    search, deferred = {"name": "search"}, {"name": "fetch", "defer_loading": True}
    hosted = {"type": "tool_search_tool_regex_20251119", "name": "tool_search"}
    assert count(search, deferred) == count(search)
    assert count(hosted, search, deferred) == count(search, {"name": "fetch"})
