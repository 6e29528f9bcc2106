"""tacit plan, on GLM-5's config and on a tiny model."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TACIT = os.environ.get("TACIT_BINARY", ROOT / "build" / "tacit")
DATA = ROOT / "tests" / "data"
GLM5 = DATA / "configs" / "glm5.json"
TINY = DATA / "models" / "llama-tiny" / "hf"
FOUR_BITS = ["--expert-type", "NVFP4", "--memory", "1TB"]
Q4_K_XL = ["--expert-type", "Q4_K", "--weight-type", "Q8_0"]
HUGE_CARD = ["--gpu", "rtx-pro-6000", "--gpu-memory", "2TB"]


def run(*words):
    return subprocess.run([TACIT, *words], capture_output=True, text=True, timeout=120)


def plan(*words):
    result = run("plan", "--json", *words)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_config_gives_the_published_size_and_the_cache_of_a_token():
    result = plan(GLM5, *HUGE_CARD)
    assert result["weight_bytes"] == pytest.approx(2 * 753.86e9, rel=0.001)
    assert result["cache_bytes"] == result["cache_tokens"] * 79 * (576 + 128) * 2
    assert result["host_expert_bytes"] == result["unloaded_bytes"] == 0


def test_a_gpu_keeps_room_for_the_graphs_of_each_length_of_mtp_chain():
    def working_bytes(*flags):
        return plan(GLM5, *HUGE_CARD, "--speculative", *flags)["working_bytes"]

    two_more_lengths = working_bytes("auto") - working_bytes("mtp", "--num-speculative-tokens", "3")
    assert 2 * 200e6 < two_more_lengths < 2 * 320e6


@pytest.mark.parametrize(
    ("config", "weights", "state_mib"), [("qwen35-397b", 403e9, 186), ("glm53-flash", 320e9, 146)]
)
def test_a_recurrent_config_gives_the_published_size_and_its_state(config, weights, state_mib):
    """Qwen's published 397 billion weights leave out its MTP layer."""
    result = plan(DATA / "configs" / f"{config}.json", *HUGE_CARD)
    assert result["weight_bytes"] == pytest.approx(2 * weights, rel=0.005)
    state = result["state_bytes"] / result["recurrent_states"]
    assert state == pytest.approx(state_mib << 20, rel=0.01)


@pytest.mark.parametrize(
    ("config", "weight_bytes"),
    [
        ("deepseek-v4-flash", 284e9 * 4.35 / 8),
        ("deepseek-v4-pro", 1.57e12 * 4.3 / 8),
        ("qwen38-flash-next", 2 * 125e9),
        ("minimax-m3", 2 * 428e9),
    ],
)
def test_a_sparse_config_gives_the_published_size(config, weight_bytes):
    """Qwen's n-gram table stays in its file. DeepSeek's experts have 4.25 bits, the rest 8.25."""
    result = plan(DATA / "configs" / f"{config}.json", *HUGE_CARD)
    assert result["weight_bytes"] == pytest.approx(weight_bytes, rel=0.01)


@pytest.mark.parametrize(
    ("config", "values", "fp8_bytes"),
    [
        # 21 layers with entries of 512 and 128 for 4 tokens. The 20 with 512 for 128 go in eights.
        ("deepseek-v4-flash", 21 * (512 + 128) // 4 + 24 * 512 // 128, 2 * 3456),
        ("qwen38-flash-next", 12 * (4 * 256 + 128 // 4), 12 * (4 * 260 + 2 * 128 // 4)),
        ("glm53-flash", 11 * (512 + 128 // 4), 11 * (516 + 2 * 128 // 4)),
        ("minimax-m3", 60 * 8 * 128 + 57 * 128, 60 * 8 * 132 + 57 * 132),
    ],
)
def test_a_token_takes_only_the_cache_that_the_design_needs(config, values, fp8_bytes):
    def token_bytes(*flags):
        result = plan(
            DATA / "configs" / f"{config}.json", *HUGE_CARD, "--speculative", "off", *flags
        )
        return result["cache_bytes"] / result["cache_tokens"]

    assert token_bytes() == 2 * values
    assert token_bytes("--kv-cache-dtype", "fp8") == fp8_bytes


def test_a_cache_type_that_a_model_cannot_use_is_not_ignored_in_silence():
    warning = "--kv-cache-dtype fp8 is not used"
    deepseek = DATA / "models" / "deepseek4" / "hf"
    assert warning in run("plan", deepseek, *HUGE_CARD, "--kv-cache-dtype", "fp8").stderr
    assert warning in run("bench", deepseek, "-p1", "-n0", "--kv-cache-dtype", "fp8").stderr
    assert warning not in run("plan", deepseek, *HUGE_CARD).stderr
    assert "which FP8 does not lessen" in run("inspect", deepseek).stdout


def test_a_card_needs_pinned_ram_for_the_n_gram_rows_of_a_step():
    flags = [DATA / "configs" / "qwen38-flash-next.json", *HUGE_CARD, "--max-num-batched-tokens"]
    small, large = (plan(*flags, rows)["host_buffer_bytes"] for rows in ("1024", "2048"))
    assert large - small == 1024 * 4 * (16 * 160 + 3)


def test_one_stream_reads_the_active_weights():
    decode, streams, prefill = plan(GLM5, *HUGE_CARD)["estimates"]
    assert decode["limit"] == "memory bandwidth"
    # About 40 billion weights are active.
    read = decode["step_seconds"]["memory bandwidth"] * 1792e9 * 0.85
    assert read == pytest.approx(2 * 40e9, rel=0.05)
    assert decode["tokens_per_s"] < streams["tokens_per_s"] < prefill["tokens_per_s"]


def test_a_config_alone_is_planned_as_its_files_are(tmp_path):
    shutil.copy(TINY / "config.json", tmp_path)
    whole, alone = (plan(model, *HUGE_CARD) for model in (TINY, tmp_path))
    incidental = {"model": "", "command": "", "host_available_bytes": 0}
    assert whole | incidental == alone | incidental


def test_plan_doctor_and_a_run_say_the_same():
    flags = [DATA / "models" / "glm5-tiny" / "split", "--device", "cpu", "--max-model-len", "300"]
    flags += ["--speculative", "mtp"]
    log = run("bench", *flags, "-p1", "-n0").stderr
    placement = re.search(r"placement: (.* in RAM \(\d+ experts\))\n", log)[1]
    tokens = re.search(r"cache: (\d+) tokens", log)[1]
    for said in (run("plan", *flags).stdout, run("doctor", *flags, "--port", "0").stdout):
        assert f" {placement}\n" in said
        assert f" {tokens} tokens" in said


def test_a_little_too_little_memory_leaves_only_a_few_experts_in_the_files():
    flags = [GLM5, "--device", "cpu", "--expert-type", "Q4_K", "--weight-type", "Q8_0"]
    result = plan(*flags, "--memory", "465GB")
    ram, files = (result["placement"][tier] for tier in ("ram", "files"))
    assert ram["experts"] + files["experts"] == 76 * 256
    assert 0 < files["experts"] < ram["experts"] / 10
    assert ram["bytes"] + result["cache_bytes"] + result["working_bytes"] < 460e9
    assert result["unloaded_bytes"] == files["bytes"] == result["weight_bytes"] - ram["bytes"]


def test_experts_that_exceed_the_card_go_to_the_cpu_and_then_to_the_disk():
    flags = [GLM5, "--gpu", "h100", "--expert-type", "Q4_K", "--weight-type", "Q8_0"]
    expert = 3 * 2048 * 6144 * 144 // 256
    hybrid = plan(*flags, "--memory", "512GB", "--memory-bandwidth", "100GB")
    on_card = hybrid["weight_bytes"] - hybrid["host_expert_bytes"]
    taken = on_card + hybrid["cache_bytes"] + hybrid["working_bytes"]
    assert 0 <= hybrid["available_bytes"] - taken < expert
    assert hybrid["estimates"][0]["limit"] == "experts on the CPU"

    # RAM keeps a margin of a fiftieth, and buffers to read twelve matrices into.
    short = plan(*flags, "--memory", "320GB")
    in_ram = (320 * 10**9 * 49 // 50 - 4 * expert) // expert
    assert short["placement"]["ram"] == {"bytes": in_ram * expert, "experts": in_ram}
    assert short["unloaded_bytes"] == short["host_expert_bytes"] - in_ram * expert
    assert short["estimates"] == []


def test_a_model_larger_than_ram_is_estimated_from_its_disk():
    flags = [GLM5, "--device", "cpu", *Q4_K_XL, "--memory", "128GB", "--speculative", "off"]
    result = plan(*flags, "--disk-bandwidth", "0.1GB")
    decode, _, prefill = result["estimates"]
    missing = result["placement"]["files"]["experts"] / (75 * 256)
    read = missing * 75 * 8 * 3 * 2048 * 6144 * 144 / 256
    assert decode["limit"] == "the disk"
    assert decode["tokens_per_s"] == pytest.approx(100e6 / read, rel=0.1)
    assert prefill["step_tokens"] == 8192
    assert "more RAM" in result["advice"][-1]["effect"]


def test_a_card_of_24_gb_costs_glm5_no_context():
    flags = [GLM5, *Q4_K_XL, "--memory", "512GB"]
    result = plan(*flags, "--gpu", "rtx-4090", "-d", "4096")
    assert result["max_model_len"] == plan(*flags, "--device", "cpu")["max_model_len"] == 202752
    on_card = result["cache_bytes"] - result["host_cache_bytes"] + result["working_bytes"]
    assert on_card + result["placement"]["gpu"]["bytes"] <= result["available_bytes"]
    assert result["estimates"][0]["step_seconds"]["the KV cache in RAM"] > 0
    assert result["advice"] == []


def test_six_cards_take_whole_experts_and_beat_four():
    flags = [GLM5, *Q4_K_XL, "--memory", "1TB", "--gpu", "rtx-pro-6000", "--tensor-parallel-size"]
    four, six, eight = (plan(*flags, ranks) for ranks in "468")
    assert [one["expert_parallel"] for one in (four, six, eight)] == [False, True, False]
    assert six["estimates"][0]["tokens_per_s"] > four["estimates"][0]["tokens_per_s"]


def test_advice_is_a_command_that_does_what_it_says(tmp_path):
    config = tmp_path / "it's a config.json"
    shutil.copy(GLM5, config)
    machine = [*FOUR_BITS, "--gpu", "rtx-3090"]
    refused = run("plan", config, *machine, "--no-enable-prefix-caching", "--max-num-seqs", "4")
    assert refused.returncode == 1
    commands = re.findall(r"context of (\d+) tokens.*\n +(tacit serve .*)", refused.stdout)
    context, words = next((int(n), shlex.split(line)) for n, line in commands if "Q8_0" in line)
    assert words[2] == str(config)
    assert sorted(words[3:-2]) == ["--max-num-seqs", "--no-enable-prefix-caching", "4"]
    assert plan(*words[2:], *machine)["max_model_len"] == context


def test_rounded_dense_weights_are_planned_as_if_they_were_stored_so():
    flags = [GLM5, *FOUR_BITS, "--gpu", "rtx-pro-6000", "--tensor-parallel-size", "8"]
    flags += ["--prefill-context-parallel", "off"]
    rounded, stored = (plan(*flags, flag, "Q8_0") for flag in ("--dense-weights", "--weight-type"))
    # The embedding and the indexers' head weights stay in BF16.
    kept = (154880 // 8 + 79 * 32) * 6144
    assert rounded["weight_bytes"] - stored["weight_bytes"] == kept * 2 - kept * 34 // 32
    assert rounded["estimates"][0]["tokens_per_s"] > plan(*flags)["estimates"][0]["tokens_per_s"]


def test_memory_alone_gives_a_fit_but_no_speed():
    result = run("plan", GLM5, "--gpu-memory", "2TB")
    assert "It fits." in result.stdout
    assert "No speed is estimated: that needs --gpu" in result.stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([GLM5, *FOUR_BITS, "--gpu", "rtx-3090"], "not enough GPU memory"),
        ([GLM5, "--gpu-bandwidth", "1TB"], "needs --gpu or --gpu-memory"),
        ([GLM5, *HUGE_CARD, "-d", "300000"], "past the 202752 tokens"),
        ([TINY.parent / "model-bf16.gguf", "--expert-type", "Q4_K"], "need a config.json"),
    ],
)
def test_it_names_what_cannot_be_planned(words, cause):
    result = run("plan", *words)
    assert result.returncode == 1
    assert cause in result.stderr


def test_a_draft_model_is_not_downloaded(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    result = run("plan", TINY, *HUGE_CARD, "--speculative", "owner/draft")
    assert result.returncode == 1
    assert "`tacit pull` downloads one" in result.stderr
    local = run("plan", TINY, *HUGE_CARD, "--speculative", TINY)
    assert f"the draft model {TINY}" in local.stdout, local.stderr


def test_ranks_divide_the_weights_and_pay_for_collectives():
    flags = [GLM5, *FOUR_BITS, *HUGE_CARD, "--prefill-context-parallel", "off"]
    one, eight = plan(*flags), plan(*flags, "--tensor-parallel-size", "8")
    assert 1 / 8 < eight["weight_bytes"] / one["weight_bytes"] < 1 / 7
    assert one["estimates"][0]["step_seconds"]["collectives"] == 0
    # Two all-reduces in each layer, one for the embedding, and the gathering of the logits.
    flags += ["--tensor-parallel-size", "8", "--link-bandwidth", "1000TB", "--all-reduce-us", "10"]
    # Fetching weights fills half of a peer all-reduce's wait, or of NCCL's if that is shorter.
    # None are fetched where no norm follows at once, as after the last layer's attention.
    for kind, whole_wait, layer_seconds in [
        ("nccl", 10e-6, 10e-6),
        ("auto", 5e-6, 2.5e-6),
        ("by-socket", 15e-6, 10e-6),
    ]:
        seconds = plan(*flags, "--all-reduce", kind)["estimates"][0]["step_seconds"]["collectives"]
        expected = (2 * 78 - 1) * layer_seconds + whole_wait + 2 * 10e-6
        assert seconds == pytest.approx(expected, rel=0.001)


def test_drafts_cost_a_longer_step_and_pay_by_their_acceptance():
    flags = [GLM5, *FOUR_BITS, "--gpu", "rtx-pro-6000", "--tensor-parallel-size", "8"]
    never, half, always = (plan(*flags, "--draft-acceptance", rate) for rate in ("0", "0.5", "1"))
    assert never["drafts"] == 3
    speeds = [one["estimates_with_drafts"][0]["tokens_per_s"] for one in (never, half, always)]
    assert speeds == pytest.approx([speeds[0] * tokens for tokens in (1, 1.875, 4)])
    assert speeds[0] < never["estimates"][0]["tokens_per_s"] < speeds[2]
    assert plan(*flags, "--speculative", "off")["estimates_with_drafts"] == []
    assert "With 3 MTP drafts a step, if 79% are accepted" in run("plan", *flags).stdout


def test_only_a_context_past_the_top_k_pays_for_the_selection():
    def small_kernels(depth):
        decode = plan(GLM5, *HUGE_CARD, "-d", depth)["estimates"][0]
        return decode["step_seconds"]["small kernels"]

    assert small_kernels("2000") == small_kernels("0")
    assert small_kernels("2100") - small_kernels("0") == pytest.approx(78 * 18e-6)


IN_TURN = ["--dbo-prefill-token-threshold", "100000"]


def test_gpus_with_room_share_a_prefill_by_tokens_and_decode_as_before():
    flags = [GLM5, "--memory", "1TB", "--gpu", "rtx-pro-6000", "--tensor-parallel-size", "8"]
    split = plan(*flags, *Q4_K_XL, *IN_TURN, "--max-num-batched-tokens", "2048")
    plain = plan(*flags, *Q4_K_XL, "--prefill-context-parallel", "off")
    assert split["prefill_context_parallel"]
    assert not plain["prefill_context_parallel"]
    heads = 64 * (256 * 2048 + 512 * 192 + 256 * 512 + 6144 * 256)
    assert split["weight_bytes"] - plain["weight_bytes"] == 78 * heads * 34 // 32
    assert split["max_model_len"] == plain["max_model_len"]
    assert split["estimates"][:-1] == plain["estimates"][:-1]
    by_rows, by_heads = (each["estimates"][-1]["step_seconds"] for each in (split, plain))
    # Of 57% of the bytes, the new KV entries cross beside the queries' projection.
    assert 0.53 < by_rows["collectives"] / by_heads["collectives"] < 0.55
    assert by_rows["arithmetic"] < by_heads["arithmetic"]

    for others in (
        ["--expert-type", "NVFP4"],  # attention in BF16 would take half of the cache
        [*Q4_K_XL, "--deterministic"],
        [*Q4_K_XL, "--max-num-batched-tokens", "256"],
        [*Q4_K_XL, "--gpu-memory", "48GB"],
    ):
        assert not plan(*flags, *others)["prefill_context_parallel"], others
    forced = ["--prefill-context-parallel", "on"]
    assert plan(*flags, "--expert-type", "NVFP4", *forced)["prefill_context_parallel"]
    assert "excludes --deterministic" in run("plan", *flags, *forced, "--deterministic").stderr


def prefill_on_eight(*flags):
    card = ["--memory", "1TB", "--gpu", "rtx-pro-6000", "--tensor-parallel-size", "8"]
    planned = plan(GLM5, *card, *Q4_K_XL, "-d", "32768", *flags)
    return planned["dual_batch_overlap"], planned["estimates"][-1]


def test_an_exchange_costs_only_what_the_other_micro_batch_does_not_cover():
    def seconds(*flags):
        return prefill_on_eight("--max-num-batched-tokens", "4096", *flags)[1]["step_seconds"]

    both, in_turn = seconds(), seconds(*IN_TURN)
    assert both["arithmetic"] == pytest.approx(in_turn["arithmetic"], rel=0.01)
    assert 0 < both["collectives"] < 0.1 * in_turn["collectives"]
    # A slow wire is busy nearly all the time, and no step is shorter than that.
    slow = ["--link-bandwidth", "1GB"]
    wire = seconds(*slow, *IN_TURN)["collectives"]
    assert wire < sum(seconds(*slow).values()) < 1.02 * wire


def test_overlapped_steps_are_as_large_as_the_kv_cache_allows():
    def steps(*flags):
        overlaps, prefill = prefill_on_eight(*flags)
        return overlaps, prefill["step_tokens"]

    assert steps("--gpu-memory", "140GB") == (True, 8192)
    assert steps("--gpu-memory", "140GB", *IN_TURN) == (False, 2048)
    assert steps("--gpu-memory", "99GB") == (True, 2048)
    assert steps("--max-num-batched-tokens", "1024") == (False, 1024)
    assert steps("--prefill-context-parallel", "off") == (False, 2048)
    assert not steps("--gpu-memory", "64GB", "--prefill-context-parallel", "on")[0]  # offload


def test_int8_cannot_be_forced_where_nothing_may_be_rounded_by_batch():
    for others in (["--deterministic"], ["--dtype", "float32"]):
        assert (
            "--int8-prefill on excludes"
            in run("plan", GLM5, "--int8-prefill", "on", *others).stderr
        )


def test_a_forced_split_that_does_not_fit_or_is_not_used_says_so():
    flags = [GLM5, *FOUR_BITS, "--gpu", "rtx-5090"]
    flags += ["--tensor-parallel-size", "2", "--prefill-context-parallel", "on"]
    refused = run("plan", *flags)
    assert refused.returncode == 1
    assert "fits only with --prefill-context-parallel off: not enough GPU" in refused.stderr
    assert "--prefill-context-parallel off\n" in refused.stdout

    unused = run("plan", *flags, "--max-num-batched-tokens", "256")
    assert unused.returncode == 0
    assert "--prefill-context-parallel is not used" in unused.stderr


def test_gpu_memory_utilization_leaves_the_rest_of_the_card_alone():
    card = [GLM5, *FOUR_BITS, "--gpu", "h200", "--gpu-memory", "200GB"]
    whole, half = plan(*card), plan(*card, "--gpu-memory-utilization", "0.5")
    assert half["available_bytes"] == whole["available_bytes"] // 2
    taken = half["placement"]["gpu"]["bytes"] + half["cache_bytes"] + half["working_bytes"]
    assert taken <= 100e9 < whole["placement"]["gpu"]["bytes"]
