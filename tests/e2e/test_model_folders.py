"""Folders as their makers publish them, and as downloads damage them."""

import json
import random
import shutil
import struct
from pathlib import Path
from typing import Any

import pytest
from serving import MODELS, StartError, complete_greedily, serve

DEEPSEEK_V32 = MODELS / "deepseek32-nvfp4" / "hf"
START, END = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
USER, ASSISTANT, DSML = "<｜User｜>", "<｜Assistant｜>", "｜DSML｜"

Stored = tuple[str, list[int], bytes]  # a tensor's type, shape and data


def read_tensors(path: Path) -> dict[str, Stored]:
    contents = path.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    header = json.loads(contents[8:start])
    header.pop("__metadata__", None)
    data = contents[start:]
    return {
        name: (entry["dtype"], entry["shape"], data[slice(*entry["data_offsets"])])
        for name, entry in header.items()
    }


def write_tensors(path: Path, tensors: dict[str, Stored]) -> None:
    header, data = {}, b""
    for name, (dtype, shape, values) in tensors.items():
        offsets = [len(data), len(data) + len(values)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += values
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def floats(shape: list[int], values: list[float]) -> Stored:
    return "F32", shape, struct.pack(f"<{len(values)}f", *values)


def normal_e4m3(code: int) -> float:
    return (-1.0 if code & 0x80 else 1.0) * (1 + (code & 7) / 8) * 2.0 ** ((code >> 3 & 15) - 7)


def test_fp8_beside_nvfp4_answers_as_its_decoded_weights_do(tmp_path: Path) -> None:
    config = json.loads((DEEPSEEK_V32 / "config.json").read_text())
    hidden, width = config["hidden_size"], 256
    mlp = "model.layers.0.mlp."
    tensors = read_tensors(DEEPSEEK_V32 / "model.safetensors")
    coded = {name: tensor for name, tensor in tensors.items() if not name.startswith(mlp)}
    decoded = dict(coded)
    generator = random.Random(1)
    for module, rows, columns, by_row in (
        ("gate_proj", width, hidden, False),
        ("up_proj", width, hidden, True),
        ("down_proj", hidden, width, False),
    ):
        codes = [
            generator.choice((0, 0x80)) + generator.randrange(8, 64) for _ in range(rows * columns)
        ]
        scales = [generator.uniform(0.1, 0.4) for _ in range(rows if by_row else 1)]
        values = [normal_e4m3(c) * scales[i // columns * by_row] for i, c in enumerate(codes)]
        coded[f"{mlp}{module}.weight"] = ("F8_E4M3", [rows, columns], bytes(codes))
        coded[f"{mlp}{module}.weight_scale"] = floats([rows, 1] if by_row else [], scales)
        decoded[f"{mlp}{module}.weight"] = floats([rows, columns], values)
    layers = {f"{mlp}gate_proj": {"quant_algo": "FP8"}, "experts": {"quant_algo": "NVFP4"}}
    config["quantization_config"] = {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}

    answers = []
    for name, weights in (("coded", coded), ("decoded", decoded)):
        folder = shutil.copytree(DEEPSEEK_V32, tmp_path / name)
        (folder / "config.json").write_text(json.dumps(config))
        write_tensors(folder / "model.safetensors", weights)
        overrides = json.dumps({"intermediate_size": width})
        with serve(folder, "--dtype", "float32", "--hf-overrides", overrides) as server:
            answers.append(complete_greedily(server, list(range(30)), 8, logprobs=0))
    assert answers[0].tokens == answers[1].tokens
    assert answers[0].token_logprobs == pytest.approx(answers[1].token_logprobs, abs=1e-4)


def test_deepseek_v32_chats_as_its_encoder_would() -> None:
    function = {"name": "look", "parameters": {"type": "object"}}
    arguments = json.dumps({"where": "up", "times": 2})
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": arguments}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Hello", "reasoning_content": "Dropped."},
        {"role": "user", "content": "Look"},
        {"role": "assistant", "reasoning_content": "Kept.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "Sky"},
    ]
    with serve(DEEPSEEK_V32, "--hf-overrides", '{"max_position_embeddings": 4096}') as server:

        def prompt(**request: Any) -> str:
            tokens = server.post("/tokenize", **request)["tokens"]
            return str(server.post("/detokenize", tokens=tokens)["prompt"])

        assert prompt(messages=messages[:2]) == f"{START}Be brief.{USER}Hi{ASSISTANT}</think>"
        loop = prompt(
            messages=messages,
            tools=[{"type": "function", "function": function}],
            chat_template_kwargs={"thinking": True},
        )
    assert loop.startswith(f"{START}Be brief.\n\n## Tools\n\nYou have access")
    assert loop.endswith(
        f"<functions>\n{json.dumps(function)}\n</functions>\n"
        f"{USER}Hi{ASSISTANT}</think>Hello{END}{USER}Look{ASSISTANT}<think>Kept.</think>\n\n"
        f'<{DSML}function_calls>\n<{DSML}invoke name="look">\n'
        f'<{DSML}parameter name="where" string="true">up</{DSML}parameter>\n'
        f'<{DSML}parameter name="times" string="false">2</{DSML}parameter>\n'
        f"</{DSML}invoke>\n</{DSML}function_calls>{END}\n\n"
        "<function_results>\n<result>Sky</result>\n</function_results>\n\n<think>"
    )


def test_a_damaged_template_stops_the_start_unless_another_is_given(tmp_path: Path) -> None:
    original = MODELS / "llama-tiny" / "hf"
    folder = shutil.copytree(original, tmp_path / "model")
    (folder / "chat_template.jinja").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(StartError, match="Git LFS pointer"), serve(folder):
        pass
    with serve(folder, "--chat-template", str(original / "chat_template.jinja")) as server:
        assert server.post("/tokenize", messages=[{"role": "user", "content": "Hi"}])["tokens"]
