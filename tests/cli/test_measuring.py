"""tacit profile and tacit eval, on a tiny GLM-5."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TACIT = os.environ.get("TACIT_BINARY", ROOT / "build" / "tacit")
MODEL = ROOT / "tests" / "data" / "models" / "glm52-tiny" / "model-bf16.gguf"
TEXT = ROOT / "LICENSE"


def run(*words):
    return subprocess.run([TACIT, *words], capture_output=True, text=True, timeout=120)


def evaluate(*flags):
    result = run("eval", MODEL, TEXT, "--window", "64", "--max-windows", "3", "--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_float32_does_not_differ_from_itself():
    result = evaluate("--dtype", "float32")
    assert result["scored_tokens"] == 3 * 31
    assert result["perplexity"] == result["float32_perplexity"] > 1
    assert (result["mean_kl"], result["top1_agreement"]) == (0, 1)


def test_narrower_formats_stray_further():
    default, fp8 = evaluate(), evaluate("--kv-cache-dtype", "fp8")
    assert 0 < default["mean_kl"] < fp8["mean_kl"]
    assert default["float32_perplexity"] == fp8["float32_perplexity"]


def test_decoding_scores_as_prefill_does():
    assert evaluate("--max-num-batched-tokens", "1") == evaluate()


def test_eval_names_a_text_that_it_cannot_score(tmp_path):
    (tmp_path / "empty.txt").touch()
    for name in ("empty.txt", "absent.txt"):
        result = run("eval", MODEL, tmp_path / name)
        assert result.returncode == 1
        assert name in result.stderr


def test_profile_accounts_for_the_whole_step_and_writes_a_trace(tmp_path):
    trace = tmp_path / "trace.json"
    result = run(
        "profile", MODEL, "-p", "8", "-n", "2", "-d", "20", "--streams", "2", "--trace", trace
    )
    assert result.returncode == 0, result.stderr
    for table in result.stdout.split("\n\n")[1:]:
        shares = dict(re.findall(r"^(\S.*?) +[\d.]+ +([\d.]+)% ", table, re.MULTILINE))
        assert {"select", "latent attention", "experts: down", "between ops"} <= shares.keys()
        assert shares.pop("whole step") == "100.0"
        assert sum(map(float, shares.values())) == pytest.approx(100, abs=0.05 * len(shares))

    events = json.loads(trace.read_text())["traceEvents"]
    assert {event["cat"] for event in events} == {"prefill", "decode"}
    # The output matrix is 640 by 64 in BF16, and each stream has one row of logits.
    outputs = [event["args"] for event in events if event["name"] == "output"]
    assert outputs == 3 * [{"bytes": 640 * 64 * 2, "multiply_adds": 2 * 640 * 64}]
