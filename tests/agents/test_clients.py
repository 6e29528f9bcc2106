"""The real Claude Code and Codex get through a long conversation. Run scripts/check-agents."""

import json
import os
import socket
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pytest
from clients import MODEL, Agent, ClaudeCode, Codex, CodexWithCatalog
from recorder import Exchange, Recorder, record
from scenario import (
    ANSWERS,
    SUMMARY,
    SUMMARY_CUE,
    TASK_ANSWER,
    TASK_CUE,
    log_of,
    write_model,
    write_project,
)
from serving import serve

LEAST_CACHED = 0.95
# Little more than each agent's own prompt needs, at a byte to a token.
CONTEXTS = {ClaudeCode: 100_000, Codex: 80_000, CodexWithCatalog: 60_000}
# Enough to make it compact: Claude Code does 33,000 tokens short of the context, and Codex at 90%.
FULL = {ClaudeCode: 70_000, Codex: 74_000, CodexWithCatalog: 55_000}


@dataclass
class Conversation:
    agent: Agent
    recorder: Recorder

    @property
    def tokens(self) -> int:
        return self.recorder.exchanges[-1].prompt_tokens

    def say(self, cue: str, paste: int = 0) -> list[Exchange]:
        """Returns the requests that it took to get the cue's answer."""
        before = len(self.recorder.exchanges)
        outcome = self.agent.say(cue + log_of(paste))
        assert outcome.succeeded, outcome
        assert outcome.answer == (TASK_ANSWER if cue == TASK_CUE else ANSWERS[cue]), outcome
        return self.recorder.exchanges[before:]


def is_compaction(exchange: Exchange) -> bool:
    if exchange.path == "/v1/messages":
        return SUMMARY_CUE in json.dumps(exchange.request["messages"][-1])
    return exchange.request["input"][-1]["type"] == "compaction_trigger"


def goes_on_from_summary(exchange: Exchange) -> bool:
    if exchange.path == "/v1/messages":
        return SUMMARY in json.dumps(exchange.request["messages"][0])
    items = exchange.request["input"]
    return any(item.get("encrypted_content", "").startswith("tacit-handoff") for item in items)


def cached_shares(exchanges: list[Exchange]) -> list[float]:
    """Of the tokens of the turn before. After a compaction, the agent has rewritten those."""
    shares = []
    print(f"\n{'prompt':>8} {'cached':>8} {'of earlier':>11}")
    for last, this in pairwise(exchange for exchange in exchanges if not exchange.error):
        share = this.cached_tokens / (last.prompt_tokens + last.reply_tokens)
        remark = "rewritten" if is_compaction(last) else "compaction" if is_compaction(this) else ""
        print(f"{this.prompt_tokens:8} {this.cached_tokens:8} {min(share, 1):11.1%}  {remark}")
        if not is_compaction(last):
            shares.append(share)
    return shares


@pytest.fixture(params=CONTEXTS, ids=lambda kind: kind.__name__)
def conversation(request, tmp_path):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run scripts/check-agents"
    kind = request.param
    flags = ["--served-model-name", MODEL, "--max-model-len", str(CONTEXTS[kind])]
    flags += ["--default-chat-template-kwargs", '{"clear_thinking": false}']
    template = Path(os.environ.get("TACIT_FIXTURES", "")) / "templates" / "glm-5.2.jinja"
    image_note = "but you cannot see it"
    if template.is_file():
        flags += ["--chat-template", str(template)]
        image_note = "unable to process this image"
    print(f"\n{kind.__name__}, with {template.name if template.is_file() else 'a short template'}")
    model = write_model(tmp_path / "model.gguf", kind, image_note)
    project = write_project(tmp_path / "project")
    with serve(model, *flags) as server, record(server.url, tmp_path / "requests") as recorder:
        yield Conversation(kind(tmp_path / "home", project, recorder.url, CONTEXTS[kind]), recorder)


def run_tools(conversation):
    """A command, an image and the late tool, which the agent has to load if it can search."""
    turns = conversation.say(TASK_CUE)
    assert len(turns) == (5 if conversation.agent.search else 4)
    assert "image/png" in json.dumps(turns[-1].request)


def fill_until_it_compacts(conversation):
    conversation.say("cue_fill", paste=FULL[type(conversation.agent)] - conversation.tokens)
    compaction, turn = conversation.say("cue_compact")
    assert is_compaction(compaction)
    assert goes_on_from_summary(turn)
    assert turn.prompt_tokens < compaction.prompt_tokens


def overflow(conversation):
    """Returns the request that was too long."""
    agent, context = conversation.agent, conversation.agent.context
    if isinstance(agent, ClaudeCode):
        # It would see the overflow coming, and compact first, if it knew the true context.
        agent.context *= 2
        conversation.say("cue_refill", paste=20_000)
        paste = context + 2_000 - conversation.tokens
        refused, compaction, _ = conversation.say("cue_overflow", paste)
    else:
        conversation.say("cue_refill", paste=2_000)
        outcome = agent.say("cue_overflow" + log_of(context + 7_500 - conversation.tokens))
        assert "ran out of room in the model's context window" in outcome.log
        agent.compact()
        refused, compaction = conversation.recorder.exchanges[-2:]
    assert "prompt is too long" in refused.error
    assert is_compaction(compaction)
    return refused


def test_an_agent_is_not_refused_and_keeps_its_cache(conversation):
    run_tools(conversation)
    conversation.say("cue_resume")
    fill_until_it_compacts(conversation)
    too_long = overflow(conversation)
    (last,) = conversation.say("cue_end")
    assert goes_on_from_summary(last)

    exchanges = conversation.recorder.exchanges
    assert [exchange.error for exchange in exchanges if exchange.error] == [too_long.error]
    assert min(cached_shares(exchanges)) >= LEAST_CACHED
