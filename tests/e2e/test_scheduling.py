"""Many requests at once: what each one gets, and what the server withstands."""

import contextlib
import json
import random
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from serving import GLM52, LLAMA, MODELS, RAW, generate, random_prompt, serve, spelled, wait_until

GREEDY = {"temperature": 0}
SEEDED = {"temperature": 1.5, "seed": 7}


def streamed_tokens(response):
    *events, done = (line[6:] for line in response if line.startswith(b"data: "))
    assert done == b"[DONE]\n"
    choices = (json.loads(event)["choices"][0] for event in events)
    return [token for choice in choices for token in choice["logprobs"]["tokens"]]


@pytest.mark.parametrize("model", [GLM52, LLAMA], ids=["sparse", "dense"])
@pytest.mark.parametrize("sampling", [GREEDY, SEEDED], ids=["greedy", "seeded"])
def test_a_request_gives_the_same_bits_whatever_happens_around_it(model, sampling):
    prompts = [random_prompt(first, 70 + 9 * first) for first in range(8)]
    count = 100

    def in_turn(server):
        return [generate(server, prompt, count, **sampling) for prompt in prompts]

    def together(server):
        """The prompts of one request are certain to run side by side."""
        body = {"prompt": prompts, "max_tokens": count, "logprobs": 5} | RAW | sampling
        choices = server.post("/v1/completions", **body)["choices"]
        return [(c["logprobs"]["tokens"], c["logprobs"]["top_logprobs"]) for c in choices]

    with serve(model, "--deterministic") as server:
        cold, warm = in_turn(server), in_turn(server)
    assert [result.cached for result in cold] == [0] * 8
    assert [result.cached for result in warm] == [len(prompt) - 1 for prompt in prompts]
    assert warm == cold

    alone = [(spelled(result.tokens), result.top_logprobs) for result in cold]
    for flags in [], ["--max-num-batched-tokens", "13"]:
        with serve(model, "--deterministic", *flags) as server:
            assert together(server) == alone
    with serve(model, "--deterministic", "--kv-cache-tokens", "512") as server:
        assert together(server) == alone
        assert server.metric("num_preemptions_total") > 0


def test_256_open_streams_all_finish_with_the_right_tokens():
    cases = json.loads((GLM52.parent / "expected.json").read_text())["cases"]
    cases = [cases[index % len(cases)] for index in range(256)]
    flags = ["--dtype", "float32", "--kv-cache-tokens", "500000"]
    with serve(GLM52, *flags) as server, contextlib.ExitStack() as stack:
        # Endless replies take every slot, and hold the others back until all are open.
        with contextlib.ExitStack() as endless:
            for first in range(128):
                endless.enter_context(server.open_stream(random_prompt(first, 2), 400_000))
            streams = [
                stack.enter_context(server.open_stream(case["prompt"], len(case["greedy"])))
                for case in cases
            ]
            wait_until(lambda: server.metric("num_requests_waiting") == 256)
        for stream, case in zip(streams, cases, strict=True):
            assert streamed_tokens(stream) == spelled(case["greedy"])


@pytest.mark.parametrize(("size", "choices"), [(499_999, 1), (2, 256)], ids=["pages", "slots"])
def test_a_short_request_is_answered_beside_one_that_takes_everything(size, choices):
    body = {"prompt": random_prompt(1, size), "n": choices, "max_tokens": 500_000, "stream": True}
    with serve(GLM52, "--kv-cache-tokens", "500000") as server, server.connect() as connection:
        connection.request("POST", "/v1/completions", json.dumps(body | RAW))
        wait_until(lambda: server.metric("num_requests_running") == min(choices, 128))
        assert len(generate(server, random_prompt(2, 10), 1).tokens) == 1
        assert server.metric("num_preemptions_total") > 0
        wait_until(lambda: server.metric("num_requests_running") == min(choices, 128))


def test_waiting_streams_are_kept_alive_and_a_full_queue_refuses_more():
    flags = ["--threads", "1", "--max-num-seqs", "1", "--max-num-queued-reqs", "2"]
    with serve(GLM52, *flags, "--kv-cache-tokens", "500000") as server:
        with (
            server.open_stream(random_prompt(1, 499_000), 1) as prefilling,
            server.open_stream(random_prompt(2, 10), 1) as queued,
        ):
            for stream in False, True:
                with pytest.raises(openai.RateLimitError) as refusal:
                    server.client.completions.create(model="", prompt="Hello", stream=stream)
                assert int(refusal.value.response.headers["Retry-After"]) > 0
            assert prefilling.readline() == queued.readline() == b": keep-alive\n"
            assert server.metric("num_requests_running") == 1
            assert server.metric("num_requests_waiting") == 1
        wait_until(lambda: server.metric("num_requests_running") == 0)
        assert len(generate(server, random_prompt(3, 10), 4).tokens) == 4


def test_requests_at_the_advertised_limits_all_finish():
    # Any one of these requests ends up filling the whole pool.
    with serve(GLM52, "--kv-cache-tokens", "256", "--max-num-seqs", "4") as server:
        limit = server.client.models.list().data[0].max_model_len
        lengths = [1, 15, 16, 17, limit // 2, limit - 16, limit - 1, limit] * 2

        def total_tokens(first, length):
            prompt = random_prompt(first, length)
            reply = server.post("/v1/completions", prompt=prompt, n=2, max_tokens=limit, **RAW)
            return length + reply["usage"]["completion_tokens"] / 2

        with ThreadPoolExecutor(len(lengths)) as pool:
            assert set(pool.map(total_tokens, range(len(lengths)), lengths)) == {limit}
        with pytest.raises(openai.BadRequestError):
            generate(server, random_prompt(1, limit + 1), 1)
        assert server.metric("kv_cache_usage_perc") == 0


def resident_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmRSS:\s+(\d+) kB", status)[1])


def test_memory_stays_flat_over_10000_requests():
    def send_250(seed):
        draw = random.Random(seed)
        with server.connect() as connection:
            for index in range(250):
                prompt = random_prompt(draw.randrange(20), draw.randint(1, 40))
                prompt += draw.choices(range(600), k=draw.randint(1, 12))
                body = {"prompt": prompt, "max_tokens": 2, "stream": index % 2 == 0} | RAW
                connection.request("POST", "/v1/completions", json.dumps(body))
                connection.getresponse().read()

    flags = ["--threads", "1", "--kv-cache-tokens", "1024"]
    with serve(LLAMA, *flags) as server, ThreadPoolExecutor(8) as pool:
        list(pool.map(send_250, range(8)))
        settled = resident_bytes(server)
        list(pool.map(send_250, range(8, 40)))
        assert server.metric("generation_tokens_total") == 2 * 10_000
        assert resident_bytes(server) - settled < 1 << 20  # 130 bytes a request


def poison_embedding(safetensors, token):
    """Makes the first weight of a token's BF16 embedding NaN."""
    data = bytearray(safetensors.read_bytes())
    header_end = 8 + int.from_bytes(data[:8], "little")
    tensor = json.loads(data[8:header_end])["model.embed_tokens.weight"]
    offset = header_end + tensor["data_offsets"][0] + 2 * token * tensor["shape"][1]
    data[offset : offset + 2] = b"\xc0\x7f"
    safetensors.write_bytes(data)


@pytest.mark.parametrize("flag", ["--dtype=auto", "--dtype=float32", "--kv-cache-dtype=fp8"])
def test_a_nan_weight_fails_only_the_requests_that_meet_it(tmp_path, flag):
    poisoned = 639
    folder = shutil.copytree(MODELS / "llama-tiny" / "hf", tmp_path / "model")
    poison_embedding(folder / "model.safetensors", poisoned)
    healthy = {"prompt": random_prompt(1, 50), "count": 8, "logit_bias": {poisoned: -100}}

    # The pool is so small that the healthy request reuses the pages that held NaN.
    with serve(folder, flag, "--deterministic", "--kv-cache-tokens", "64") as server:
        before = generate(server, **healthy)
        prompt = [poisoned, *random_prompt(2, 60)]
        with pytest.raises(openai.InternalServerError, match="finite"):
            generate(server, prompt, 2)
        with pytest.raises(openai.APIError, match="finite"):
            list(server.client.completions.create(model="", prompt=prompt, stream=True))
        assert generate(server, **healthy) == before
