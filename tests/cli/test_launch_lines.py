"""The launch lines of vLLM, SGLang and llama.cpp, as `tacit serve --dry-run` reads them."""

import json
import re
import shlex

import pytest
from test_command_line import MODEL, run

GLM = "zai-org/GLM-5-FP8"
PARSERS = "--tool-call-parser glm47 --reasoning-parser glm45"
CHAIN = "--speculative-branches 1"
ANY = "--allow-any-model-name"
SAMPLING = "--override-generation-config"

# Each line has the flags of a published recipe, less the program's name.
RECIPES = {
    # vLLM
    f"serve {GLM} --tensor-parallel-size 8 --gpu-memory-utilization 0.85 {PARSERS}"
    " --speculative-config.method mtp --speculative-config.num_speculative_tokens 3"
    " --enable-auto-tool-choice --chat-template-content-format=string --served-model-name glm": (
        f"{GLM} --tensor-parallel-size 8 --gpu-memory-utilization 0.85 --speculative mtp"
        f" --num-speculative-tokens 3 {CHAIN} --served-model-name glm"
    ),
    "serve nvidia/GLM-5.2-NVFP4 --tensor-parallel-size 8 --enable-expert-parallel"
    f" {PARSERS} --enable-auto-tool-choice --kv-cache-dtype fp8_e4m3": (
        "nvidia/GLM-5.2-NVFP4 --tensor-parallel-size 8 --enable-expert-parallel"
        " --kv-cache-dtype fp8"
    ),
    "serve deepseek-ai/DeepSeek-V3.2 --tensor-parallel-size 8 --tokenizer-mode deepseek_v32"
    " --tool-call-parser deepseek_v32 --enable-auto-tool-choice --reasoning-parser deepseek_v3": (
        "deepseek-ai/DeepSeek-V3.2 --tensor-parallel-size 8"
    ),
    "serve deepseek-ai/DeepSeek-V3.2 -dp 8 --enable-expert-parallel": (
        "deepseek-ai/DeepSeek-V3.2 --tensor-parallel-size 8 --enable-expert-parallel"
    ),
    "serve nvidia/Kimi-K2.5-NVFP4 -tp 4 --mm-encoder-tp-mode data --trust-remote-code"
    " --compilation_config.pass_config.fuse_allreduce_rms true --block-size=1": (
        "nvidia/Kimi-K2.5-NVFP4 --tensor-parallel-size 4"
    ),
    "serve moonshotai/Kimi-K2-Thinking --tensor-parallel-size 8 --decode-context-parallel-size 8"
    """ --speculative-config '{"model": "a/head", "method": "eagle3"}' --dtype bfloat16""": (
        "moonshotai/Kimi-K2-Thinking --tensor-parallel-size 8 --dtype auto"
    ),
    "serve Qwen/Qwen3-Next-80B-A3B-Instruct --tokenizer-mode auto --no-enable-chunked-prefill"
    """ --speculative-config '{"method": "qwen3_next_mtp", "num_speculative_tokens": 2}'""": (
        f"Qwen/Qwen3-Next-80B-A3B-Instruct --speculative mtp --num-speculative-tokens 2 {CHAIN}"
    ),
    # SGLang
    f"serve --model-path {GLM} --tp-size 8 {PARSERS} --speculative-algorithm EAGLE"
    " --speculative-num-steps 3 --speculative-eagle-topk 1 --speculative-num-draft-tokens 4"
    " --mem-fraction-static 0.85": (
        f"{GLM} --tensor-parallel-size 8 --speculative mtp {CHAIN} --num-speculative-tokens 3"
        f" --gpu-memory-utilization 0.85 {ANY}"
    ),
    "--model-path deepseek-ai/DeepSeek-V3 --tp 8 --ep 8 --dp 8 --enable-dp-attention --port 8000": (
        "deepseek-ai/DeepSeek-V3 --enable-expert-parallel --tensor-parallel-size 8 --port 8000"
        f" {ANY}"
    ),
    "--model Qwen/Qwen3-Coder-30B-A3B-Instruct --tp 1 --context-length 8192 --page-size 32": (
        f"Qwen/Qwen3-Coder-30B-A3B-Instruct --tensor-parallel-size 1 --max-model-len 8192 {ANY}"
    ),
    # llama.cpp
    "--model GLM-5-00001-of-00006.gguf --alias unsloth/GLM-5 --fit on --prio 3 --temp 1.0"
    " --top-p 0.95 --ctx-size 16384 --port 8001 --jinja": (
        "GLM-5-00001-of-00006.gguf --served-model-name unsloth/GLM-5 --max-model-len 16384"
        f""" --port 8001 {ANY} {SAMPLING} '{{"temperature":1.0,"top_p":0.95}}'"""
    ),
    "-hf unsloth/GLM-4.5-Air-GGUF:Q5_K_XL --threads -1 --n-gpu-layers 999 -ot .ffn_.*_exps.=CPU"
    " --min_p 0.01 --seed 3407": (
        f"""unsloth/GLM-4.5-Air-GGUF:Q5_K_XL {ANY} {SAMPLING} '{{"min_p":0.01,"seed":3407}}'"""
    ),
    "-m flash.gguf --kv-unified --cache-type-k q8_0 --cache-type-v f16 --flash-attn on -np 4"
    " --batch-size 4096 --ubatch-size 1024 -c 131072": (
        "flash.gguf --kv-cache-dtype fp8 --max-num-seqs 4 --max-num-batched-tokens 1024"
        f" --max-model-len 131072 {ANY}"
    ),
    "-hf Qwen/Qwen3-8B-GGUF:Q8_0 -fa -c 131072 --rope-scaling yarn --rope-scale 4"
    " --yarn-orig-ctx 32768 --no-context-shift": (
        f"Qwen/Qwen3-8B-GGUF:Q8_0 --max-model-len 131072 {ANY} --hf-overrides"
        """ '{"rope_scaling":{"rope_type":"yarn","factor":4,"""
        """"original_max_position_embeddings":32768},"max_position_embeddings":131072}'"""
    ),
}

SPELLINGS = {
    "serve m --max_model_len=auto --no-enable_prefix_caching": "m --no-enable-prefix-caching",
    "serve --served-model-name a m": "m --served-model-name a",
    "serve m --served-model-name a b --port 1": (
        "m --served-model-name a --served-model-name b --port 1"
    ),
    "serve --api-key -dashed m": "m --api-key KEY",
    "serve m --api-key one,two": "m --api-key KEY",
    "-m m --api-key one,two": f"m --api-key KEY --api-key KEY {ANY}",
    "-m m -c 8192 -np 4": f"m --kv-cache-tokens 8192 --max-model-len 2048 --max-num-seqs 4 {ANY}",
    "-m m -c 0 -ngl 0 --mirostat 0 --no-allow-any-model-name": (
        "m --device cpu --no-allow-any-model-name"
    ),
    "serve m -c 64 --max-model-len 32": f"m --max-model-len 64 --max-model-len 32 {ANY}",
    "serve m --spec-method ngram --speculative off": "m --speculative ngram --speculative off",
    "-hf a/b:Q4 -hff c.gguf -md d.gguf": f"a/b:c.gguf --speculative d.gguf {ANY}",
    "serve m -tp 2 -dp 2 -O3 --seed 7": "m --tensor-parallel-size 4 --seed 7",
    "serve m --deterministic --no-deterministic": "m",
    """serve m --chat-template-kwargs '{"a": 1}' --reasoning off""": (
        f"m {ANY} --default-chat-template-kwargs"
        """ '{"a":1,"enable_thinking":false,"thinking":false}'"""
    ),
    "serve m --default-chat-template-kwargs.reasoning_effort high": (
        """m --default-chat-template-kwargs '{"reasoning_effort":"high"}'"""
    ),
    "serve m --top-k 5 --generation-config vllm": (
        f"m {SAMPLING}"
        """ '{"temperature":1,"top_k":5,"top_p":1,"min_p":0,"repetition_penalty":1}'"""
    ),
}


def dry_run(line):
    return run(*shlex.split(line), "--dry-run")


@pytest.mark.parametrize(("line", "meaning"), (RECIPES | SPELLINGS).items())
def test_a_line_is_translated(line, meaning):
    result = dry_run(line)
    assert (result.returncode, result.stdout) == (0, f"tacit serve {meaning}\n"), result.stderr


def test_the_log_has_one_line_for_what_is_not_needed_and_warns_of_what_differs():
    result = dry_run(f"serve m {PARSERS} --no-warmup -q fp8 --hf-token secret --api-key secret")
    needless, difference = result.stderr.splitlines()
    assert needless.endswith(": --tool-call-parser, --reasoning-parser, --no-warmup")
    assert re.search("warning.* -q changes nothing", difference)
    assert "secret" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("serve m --max-modle-len 5", "did you mean --max-model-len?"),
        ("serve m --tensor-parallel 2", "did you mean --tensor-parallel-size?"),
        ("serve m --tool-call-praser x", "did you mean --tool-call-parser?"),
        ("serve m -port 1", "did you mean --port?"),
        ("sevre m", "did you mean serve?"),
        ("--verison", "did you mean --version?"),
        ("pull -hf a/b", "-hf is not a flag of tacit pull"),
        ("serve m other", "one argument too many: 'other'"),
        ("serve --api-key k m --served-model-name a b", "which word is MODEL"),
        ("-m a -hf b/c", "two models"),
        ("serve m --ssl-keyfile k", "reverse proxy"),
        ("serve m -pp 2", "mpirun"),
        ("serve m --mirostat 2", "the samplers are"),
        ("serve m --tokenizer other", "another tokenizer"),
        ("serve m --tool-call-parser --api-key k", "--tool-call-parser needs a value"),
        ("serve m --served-model-name --api-key k", "--served-model-name needs a value"),
        ("serve m --api-key --port 8000", "--api-key needs a value"),
        ("-m m --api-key ,", "must not be empty"),
        ("serve m --temp hot", "temperature"),
        ("serve m --top-p 2", "top_p"),
        (f"""serve m {SAMPLING} '{{"do_sample": false}}'""", "do_sample"),
        ("serve m --generation-config folder", SAMPLING),
        ("serve m --speculative-config mtp", "must be a JSON object"),
        ("serve m --speculative-config.num_speculative_tokens many", "num_speculative_tokens"),
        ("serve m --port.a 1", "has no members"),
        ("serve m -c 1.5", "whole number"),
        ("serve m --kv-cache-dtype fp8_e5m2", "fp8_e5m2"),
        ("serve m --metrics-prefix a:b", "letters"),
    ],
)
def test_a_wrong_line_is_refused_with_its_cause(line, message):
    result = dry_run(line)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(("count", "tokens"), [("1k", 1000), ("1K", 1024), ("1.5k", 1500)])
def test_a_count_may_have_a_suffix(count, tokens):
    result = run("plan", MODEL, "--device", "cpu", "--max_model_len", count, "--json")
    assert json.loads(result.stdout)["max_model_len"] == tokens


def test_yarn_stretches_the_context():
    yarn = ["--rope-scaling", "yarn", "--rope-scale", "4", "--yarn-orig-ctx", "4096"]
    result = run("plan", MODEL.parents[1] / "qwen3-tiny" / MODEL.name, "-c", "16K", *yarn, "--json")
    assert json.loads(result.stdout)["max_model_len"] == 16384


CONFIG = """\
# As vLLM takes it
model: from/file
port: 6379
api_key: [old, older]
served-model-name:
  - "007"
  - glm
enable-prefix-caching: false
trust-remote-code: yes
tp: 2
ctx-size: 64
default-chat-template-kwargs: {enable_thinking: False, note: "true"}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_gives_way_to_the_command_line(tmp_path, encoding):
    path = tmp_path / "config.yaml"
    path.write_text(CONFIG, encoding=encoding, newline="\r\n")
    result = dry_run(f"serve typed --port 1 --api-key new --max-model-len 32 --config {path}")
    assert result.stdout == (
        "tacit serve typed --served-model-name 007 --served-model-name glm"
        " --no-enable-prefix-caching --tensor-parallel-size 2 --max-model-len 64 --port 1"
        f" --api-key KEY --max-model-len 32 {ANY} --default-chat-template-kwargs"
        """ '{"enable_thinking":false,"note":"true"}'\n"""
    )
    alone = dry_run(f"--config {path}").stdout
    assert alone.startswith("tacit serve from/file --port 6379 --api-key KEY --api-key KEY ")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("api-key:", "api-key has no value"),
        ("api-key: []", "api-key has no value"),
        ("api-key: [a, ~]", "api-key has no value"),
        ("port: 1\n---\napi-key: k", "one YAML document"),
        ("prot: 1", "did you mean --port?"),
        ("port: [1", "config.yaml"),
        ("- port", "must map flags"),
        ("deterministic: perhaps", "true or false"),
        ("config: other.yaml", "another --config"),
        ("hf-overrides: &a {b: *a}", "nested"),
    ],
)
def test_a_wrong_config_file_is_refused(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    result = dry_run(f"serve m --config {tmp_path}/config.yaml")
    assert result.returncode == 2
    assert message in result.stderr


def test_the_table_names_each_flag_once():
    table = run("--foreign-flags").stdout
    columns = "".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE))
    names = re.findall(r"`(--?[a-zA-Z][^`]*)`", columns)
    assert len(names) == len(set(names)) > 200
