"""Recurrent and sparse models: the same bits by any way, and what their prefix cache promises."""

import json
import random
import shutil
import string
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import MODELS, StartError, generate, serve

QWEN = MODELS / "qwen35moe" / "model-bf16.gguf"
GLM = MODELS / "glm53-flash" / "hf"
FEW_TOKENS = {"logit_bias": {"1": 100, "2": 100, "3": 100}}  # so that n-grams recur

# Like the real ones, it shows reasoning only after the last user's message.
TEMPLATE = """
{%- set last = namespace(user=0) -%}
{%- for message in messages -%}
  {%- if message.role == 'user' %}{% set last.user = loop.index0 %}{% endif -%}
{%- endfor -%}
{%- for message in messages -%}
  {{ '[BOS]' + message.role + ':' }}
  {%- if message.role == 'assistant' and loop.index0 > last.user %}(thought){% endif -%}
  {{- message.content -}}
  {%- for call in message.tool_calls or [] -%}
    <tool_call>{{ call.function | tojson }}</tool_call>
  {%- endfor %}[EOS]
{%- endfor -%}
{%- if add_generation_prompt %}[BOS]assistant:(thought){% endif -%}
"""


def answers(server, together=False):
    start = random.Random(1).choices(range(250), k=150)
    requests = [
        (start + random.Random(seed).choices(range(250), k=30 * seed), fields | {"seed": seed})
        for seed, fields in enumerate(
            [{}, {"temperature": 0.8}, {"temperature": 1} | FEW_TOKENS] * 2
        )
    ]
    with ThreadPoolExecutor(len(requests) if together else 1) as pool:
        return list(pool.map(lambda one: generate(server, one[0], 70, **one[1]), requests))


@pytest.fixture(scope="module", params=[QWEN, GLM], ids=["qwen", "glm"])
def model(request):
    return request.param


def write_deepseek_with_long_runs(folder):
    """The tiny DeepSeek-V4 with its last layer three times, compressing by 64 in place of 16."""
    shutil.copytree(MODELS / "deepseek4" / "hf", folder)
    config = json.loads((folder / "config.json").read_text())
    config |= {"num_hidden_layers": 5, "compress_ratios": [0, 4, 64, 64, 64]}
    (folder / "config.json").write_text(json.dumps(config))
    stored = (folder / "model.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", stored)[0]
    header, data = {}, b""
    for name, tensor in json.loads(stored[8:start]).items():
        if name == "__metadata__":
            continue
        begin, end = tensor["data_offsets"]
        values = stored[start + begin : start + end]
        if name == "layers.2.attn.compressor.ape":
            tensor["shape"][0] *= 4
            values *= 4
        for copy in sorted({name.replace("layers.2.", f"layers.{layer}.") for layer in (2, 3, 4)}):
            header[copy] = tensor | {"data_offsets": [len(data), len(data) + len(values)]}
            data += values
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    return folder


@pytest.mark.parametrize(
    "setup", [[], ["--kv-cache-dtype", "fp8"], ["--tensor-parallel-size", "2"]], ids=" ".join
)
@pytest.mark.parametrize("family", ["qwen", "glm", "qwen38next", "deepseek4", "minimax3"])
def test_an_answer_has_the_same_bits_cold_cached_preempted_drafted_and_restored(
    family, setup, tmp_path
):
    with_mtp = {"qwen": QWEN, "glm": GLM}
    model = with_mtp.get(family, MODELS / family / "hf")
    if family == "deepseek4":
        model = write_deepseek_with_long_runs(tmp_path / "model")
    drafter = "mtp" if family in with_mtp else "ngram"
    with serve(model, *setup, "--speculative", "off", "--no-enable-prefix-caching") as server:
        cold = answers(server)
    disk = ["--kv-cache-dir", str(tmp_path / "cache")]
    tight = [
        "--kv-cache-tokens",
        "600",
        "--max-num-batched-tokens",
        "37",
        "--recurrent-states",
        "14",
    ]
    with serve(
        model, *setup, *tight, "--speculative", drafter, "--num-speculative-tokens", "5"
    ) as server:
        assert answers(server, together=True) == cold
        assert server.metric("spec_decode_num_draft_tokens_total") > 100
    with serve(
        model, *setup, *disk, "--speculative", "ngram", "--num-speculative-tokens", "9"
    ) as server:
        assert answers(server, together=True) == cold
        assert server.metric("spec_decode_num_accepted_tokens_total") > 20
        cached = answers(server)
        server.process.terminate()
        assert server.process.wait() == 0
    with serve(model, *setup, *disk) as server:
        restored = answers(server)
        assert server.metric("disk_cache_hits_total") > 150
    assert cached == restored == cold
    lengths = [149 + 30 * seed for seed in range(6)]
    assert [one.cached for one in cached] == [one.cached for one in restored] == lengths


def test_choices_share_one_reading_of_their_prompt(model):
    with serve(model) as server:
        request = {"prompt": list(range(100)), "max_tokens": 8, "seed": 1, "ignore_eos": True}
        choices = server.post("/v1/completions", **request, n=4)["choices"]
        assert server.metric("prefix_cache_hits_total") == 3 * 99
        assert server.post("/v1/completions", **request)["choices"][0]["text"] == choices[0]["text"]


def test_it_cannot_draft_for_another_model():
    refused = pytest.raises(StartError, match="recurrent layers cannot draft")
    with refused, serve(QWEN, "--speculative", str(QWEN)):
        pass


@pytest.fixture(scope="module")
def chat_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recurrent") / "model"
    shutil.copytree(MODELS / "qwen35moe" / "hf", folder)
    config = json.loads((folder / "config.json").read_text())
    config["text_config"]["max_position_embeddings"] = 32768
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    with serve(folder) as server:
        yield server


class Chat:
    """A conversation in which every letter is a token."""

    def __init__(self, server, seed, system_letters):
        self.server = server
        self.random = random.Random(system_letters)
        self.messages = [{"role": "system", "content": self.text(system_letters)}]
        self.random.seed(seed)
        self.cached = self.total = 0

    def text(self, letters):
        return "".join(self.random.choices(string.digits, k=letters))

    def ask(self, messages):
        (digit,) = self.server.post("/tokenize", prompt="7", add_special_tokens=False)["tokens"]
        reply = self.server.client.chat.completions.create(
            model=self.server.model, messages=messages, max_tokens=4, logit_bias={digit: 100}
        )
        self.cached = reply.usage.prompt_tokens_details.cached_tokens
        self.total = reply.usage.total_tokens
        return reply.choices[0].message.content

    def add(self, role, letters):
        message = {"role": role, "content": self.text(letters)}
        if role == "tool":
            message["tool_call_id"] = call_id = f"call_{len(self.messages)}"
            function = {"name": "look", "arguments": "{}"}
            self.messages[-1]["tool_calls"] = [
                {"id": call_id, "type": "function", "function": function}
            ]
        self.messages.append(message)
        if role == "tool":  # as Claude Code does
            self.messages.append({"role": "system", "content": "Go on."})
        self.messages.append({"role": "assistant", "content": self.ask(self.messages)})

    def tokens_before(self, index):
        """Up to the end of the message before that one."""
        body = {"messages": self.messages[:index], "add_generation_prompt": False}
        return self.server.post("/tokenize", **body)["count"]

    def cost_of_edit(self, index, letter):
        """How many tokens before a changed letter of a user's message are computed again."""
        edited = self.messages[index] | {"content": self.messages[index]["content"][:letter] + "x"}
        self.ask([*self.messages[:index], edited])
        body = {"messages": [*self.messages[:index], edited], "add_generation_prompt": False}
        return self.server.post("/tokenize", **body)["count"] - 2 - self.cached


def test_a_tool_loop_computes_only_its_new_tokens_and_dropped_reasoning_nothing_before_it(
    chat_server,
):
    chat = Chat(chat_server, 1, 700)
    chat.add("user", 90)
    for _ in range(8):
        computed = chat.total - 1  # a reply's last token was sampled, but never read
        chat.add("tool", 150)
        assert chat.cached == computed
    chat.add("user", 20)
    assert chat.cached == chat.tokens_before(2)


def test_a_system_prompt_is_cached_from_its_second_use(chat_server):
    Chat(chat_server, 1, 1300).add("user", 600)
    second = Chat(chat_server, 2, 1300)
    second.add("user", 50)
    assert second.cached == second.tokens_before(1) + 1 + len("user:") > 1300


def test_a_retry_or_an_edit_computes_little_before_the_change(chat_server):
    chat = Chat(chat_server, 1, 300)
    for _ in range(7):
        chat.add("user", 1500)
    prompt_tokens = chat.total - 4
    chat.ask(chat.messages[:-1])
    assert chat.cached == prompt_tokens - 1
    last = len(chat.messages) - 2
    for index, letter in [(last, 1400), (last, 3), (last - 2, 1000), (last - 2, 200)]:
        assert 0 <= chat.cost_of_edit(index, letter) <= 512
    for index in (last - 4, 3):
        assert 0 <= chat.cost_of_edit(index, 700) <= 8192
