"""Several ranks give the answers of one, with every feature of the engine."""

import json
import os
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from rank_processes import MPIRUN, needs_mpirun, on_ranks, pids_of, status_of
from serving import (
    BINARY,
    GLM52,
    LLAMA,
    MODELS,
    ROOT,
    assert_matches_golden,
    generate,
    random_prompt,
    serve,
)

BALANCING = ["--enable-expert-parallel", "--enable-eplb", "--eplb-step-interval", "4"]
PROMPT = random_prompt(1, 40)
GLM45 = MODELS / "glm45" / "model-bf16.gguf"


def run(*words, launcher=()):
    result = subprocess.run(
        [*launcher, BINARY, *words], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_matches_goldens(server, model):
    for case in json.loads((model.parent / "expected.json").read_text())["cases"]:
        assert_matches_golden(server, case)


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        (GLM52, on_ranks(2)),
        (GLM52, [*on_ranks(4), *BALANCING]),
        (LLAMA, on_ranks(3)),
        (GLM45, on_ranks(2)),
    ],
)
def test_goldens(model, flags):
    with serve(model, "--dtype", "float32", *flags) as server:
        assert_matches_goldens(server, model)


def test_a_prefill_that_is_shared_by_tokens_gives_the_answer_of_one_rank():
    prompt = random_prompt(3, 700)
    flags = ["--dtype", "float32", "--max-num-batched-tokens", "600"]
    with serve(GLM52, *flags) as server:
        expected = generate(server, prompt, 8)
    with serve(GLM52, *flags, *on_ranks(3), "--prefill-context-parallel", "on") as server:
        got = generate(server, prompt, 8)
        assert "prefill context parallelism" in server.log.read_text()
    assert got.tokens == expected.tokens
    for own, alone in zip(got.top_logprobs, expected.top_logprobs, strict=True):
        assert own == pytest.approx(alone, abs=1e-3)


@needs_mpirun
def test_it_joins_the_ranks_of_mpirun_and_all_end_well():
    with serve(GLM52, "--dtype", "float32", launcher=[*MPIRUN, "-n", "2"]) as server:
        assert_matches_goldens(server, GLM52)
        leader, _ = pids_of(server)
        os.kill(leader, signal.SIGTERM)
        assert server.process.wait(60) == 0


@pytest.mark.parametrize(("model", "flags"), [(GLM52, BALANCING), (LLAMA, [])])
def test_batching_preemption_the_prefix_cache_and_moves_change_no_bit(model, flags):
    flags = [*flags, *on_ranks(2), "--deterministic", "--kv-cache-dtype", "fp8"]
    prompts = [PROMPT[:21] + random_prompt(first, 9 + 7 * first) for first in range(8)]
    with serve(model, *flags, "--speculative", "off", "--no-enable-prefix-caching") as server:
        alone = [generate(server, prompt, 40) for prompt in prompts]

    tight = ["--kv-cache-tokens=320", "--max-num-batched-tokens=32", "--kv-cache-defrag=move"]
    with serve(model, *flags, *tight) as server, ThreadPoolExecutor(len(prompts)) as pool:
        for _ in range(2):
            assert list(pool.map(lambda prompt: generate(server, prompt, 40), prompts)) == alone
        assert server.metric("prefix_cache_hits_total") > 0
        assert (server.metric("expert_moves_total") > 0) == (model == GLM52)


def test_drafts_change_no_bit():
    def answers(choice):
        with serve(GLM52, *on_ranks(2), "--speculative", str(choice)) as server:
            replies = [
                generate(server, PROMPT, 30),
                generate(server, PROMPT, 30, temperature=1, seed=5),
            ]
            return replies, server.metric("spec_decode_num_draft_tokens_total")

    plain, _ = answers("off")
    for choice in ("mtp", GLM52, LLAMA):
        replies, drafted = answers(choice)
        assert replies == plain
        assert drafted > 0


# Each rank has all of the first one's cache, and a part of the others'.
@pytest.mark.parametrize(("model", "drafter"), [(GLM52, "mtp"), (LLAMA, "off"), (GLM52, LLAMA)])
def test_the_disk_cache_restores_every_rank(tmp_path, model, drafter):
    def answer(ranks):
        flags = ["--kv-cache-dir", str(tmp_path), "--speculative", str(drafter), *on_ranks(ranks)]
        with serve(model, *flags) as server:
            result = generate(server, random_prompt(1, 300), 8)
            server.process.terminate()
            assert server.process.wait() == 0
        return result

    cold, warm = answer(3), answer(3)
    assert (cold.cached, warm.cached) == (0, 299)
    assert warm == cold
    assert answer(1).cached == 0


def test_a_split_disk_cache_serves_with_and_without_the_mtp_layer(tmp_path):
    def answer(folder, drafter):
        flags = ["--kv-cache-dir", str(tmp_path / folder), "--speculative", drafter, *on_ranks(2)]
        with serve(GLM45, *flags) as server:
            result = generate(server, list(range(200)), 20)
            assert (server.metric("spec_decode_num_draft_tokens_total") > 0) == (drafter == "mtp")
            server.process.terminate()
            assert server.process.wait() == 0
        return result

    runs = [answer("a", "mtp"), answer("a", "off"), answer("b", "off"), answer("b", "mtp")]
    assert [run.cached for run in runs] == [0, 199, 0, 199]
    assert all(run == runs[0] for run in runs)


def test_ranks_are_bound_apart_and_sleep_when_idle():
    with serve(GLM52, *on_ranks(2)) as server:
        generate(server, PROMPT, 8)
        pids = pids_of(server)
        first, second = (os.sched_getaffinity(pid) for pid in pids)
        assert first.isdisjoint(second) or first == second == os.sched_getaffinity(0)

        def processor_seconds():
            ticks = sum(int(field) for pid in pids for field in status_of(pid)[11:13])
            return ticks / os.sysconf("SC_CLK_TCK")

        time.sleep(0.1)  # a rank stays awake briefly, for the next step
        before = processor_seconds()
        time.sleep(1.5)
        assert processor_seconds() - before < 0.1


def test_bench_gives_the_memory_of_each_rank():
    report = json.loads(run("bench", GLM52, "-p", "8", "-n", "4", "--json", *on_ranks(3)))
    assert report["decode_tokens_per_s"] > 0
    assert len(report["rank_peak_resident_bytes"]) == 3
    assert report["peak_resident_bytes"] == max(report["rank_peak_resident_bytes"])


def test_eval_compares_the_ranks_with_one_in_float32():
    model = MODELS / "glm5-tiny" / "split"
    flags = ["--window", "64", "--max-windows", "2", "--dtype", "float32", "--json"]
    report = json.loads(run("eval", model, ROOT / "LICENSE", *flags, *on_ranks(2)))
    assert report["mean_kl"] < 1e-8
    assert report["top1_agreement"] == 1


def test_profile_splits_a_step_into_compute_collectives_and_waiting():
    text = run("profile", GLM52, "-p", "0", "-n", "4", "-d", "20", "--streams", "2", *on_ranks(2))
    assert re.search(r"^all-reduce ", text, re.MULTILINE)
    rows = re.findall(r"^\d +(.*%.*%.*%)$", text, re.MULTILINE)
    assert len(rows) == 2
    shares = [[float(share) for share in re.findall(r"([\d.]+)%", row)] for row in rows]
    assert sum(shares[0]) == pytest.approx(100, abs=0.2)
    assert shares[0][1] == shares[1][1]

    speed = float(re.search(r"steps, ([\d.]+) tokens/s", text)[1])
    ceiling = float(re.search(r"if collectives were free: ([\d.]+)", text)[1])
    assert speed / ceiling == pytest.approx(1 - shares[0][1] / 100, abs=0.02)
