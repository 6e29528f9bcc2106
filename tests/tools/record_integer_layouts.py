#!/usr/bin/env python3
"""Write tests/data/integer-layouts: random codes in each layout, and the values that its own
library decodes from them. Needs torch, safetensors, autoawq, auto-round and compressed-tensors."""

import importlib
import json
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).resolve().parents[1] / "data" / "integer-layouts"
ROWS, COLUMNS = 32, 256

torch: Any = importlib.import_module("torch")
Tensors = dict[str, Any]


def words(*shape: int) -> Any:
    return torch.randint(-(2**31), 2**31, shape).to(torch.int32)


def scales(dtype: Any, *shape: int) -> Any:
    return (torch.randn(shape) * 10 ** (-4 + 2 * torch.rand(shape))).to(dtype)


def awq(group: int, dtype: Any) -> Tensors:
    decode = importlib.import_module("awq.utils.packing_utils").dequantize_gemm
    groups = COLUMNS // group
    codes, zeros = words(COLUMNS, ROWS // 8), words(groups, ROWS // 8)
    steps = scales(dtype, groups, ROWS)
    expected = decode(codes, zeros, steps.float(), 4, group).T
    return {"qweight": codes, "qzeros": zeros, "scales": steps, "expected": expected}


def gptq(bits: int, group: int, less_one: bool, symmetric: bool = False) -> Tensors:
    name = "auto_round_extension.torch.qlinear_torch" + ("_zp" if less_one else "")
    layer = importlib.import_module(name).QuantLinear(bits, group, COLUMNS, ROWS, bias=False)
    layer.qweight = words(*layer.qweight.shape)
    layer.qzeros = words(*layer.qzeros.shape)
    if less_one:  # its packer never writes the largest code
        layer.qzeros &= ~0x22222222
    if symmetric:
        layer.qzeros.fill_(0x7F7F7F7F)
    steps = scales(torch.float16, *layer.scales.shape)
    layer.scales = steps.float()
    order = (torch.arange(COLUMNS) // layer.group_size).to(torch.int32)
    stored = {"qweight": layer.qweight, "qzeros": layer.qzeros, "scales": steps, "g_idx": order}
    return stored | {"expected": layer(torch.eye(COLUMNS)).T}


def compressed(form: str, weights: dict[str, Any], dtype: Any) -> Tensors:
    quantization = importlib.import_module("compressed_tensors.quantization")
    compressors = importlib.import_module("compressed_tensors.compressors")
    compressor = compressors.BaseCompressor.get_value_from_registry(form)
    scheme = quantization.QuantizationScheme(targets=["Linear"], weights=weights)
    groups = -(-COLUMNS // weights.get("group_size", COLUMNS))
    steps = scales(dtype, ROWS, groups).abs()
    spread = steps.float().mean(1, keepdim=True) * 2 ** (weights["num_bits"] - 2)
    state = {"weight": torch.randn(ROWS, COLUMNS) * spread, "weight_scale": steps.float()}
    if not weights["symmetric"]:
        state["weight_zero_point"] = torch.randint(-8, 8, (ROWS, groups)).to(torch.int8)
    stored: Tensors = compressor.compress(state, scheme)
    expected = compressor.decompress(stored, scheme)["weight"]
    return stored | {"weight_scale": steps, "expected": expected}


def main() -> None:
    torch.manual_seed(1)
    half, brain = torch.float16, torch.bfloat16
    cases: dict[str, Any] = {}
    matrices = {
        "reordered": gptq(4, 128, True) | {"g_idx": (torch.arange(COLUMNS) % 2).to(torch.int32)},
        "asymmetric_int8": gptq(8, 128, True),
    }

    def add(name: str, type_name: str, tensors: Tensors, method: str, **config: Any) -> None:
        matrices[name] = tensors
        stated = {"quant_method": method, "bits": 4, "group_size": 128} | config
        cases[name] = {"type": type_name, "config": stated}

    add("awq", "UINT4_128", awq(128, half), "awq", version="GEMM", zero_point=True)
    add("awq_64", "UINT4", awq(64, brain), "awq", group_size=64)
    add("gptq", "UINT4_128", gptq(4, 128, True), "gptq", sym=False, desc_act=False)
    add("gptq_v2", "UINT4", gptq(4, 32, False), "gptq", checkpoint_format="gptq_v2", group_size=32)
    add("gptq_rows", "UINT4_128", gptq(4, -1, True), "gptq", group_size=-1)
    add("gptq_mixed_int8", "Q8_0", gptq(8, 64, True, symmetric=True), "gptq", sym=True)
    for name, tensors, packing in [
        ("auto_round", gptq(4, 128, False), "auto_round"),
        ("auto_round_gptq", gptq(4, 128, True), "auto_round:auto_gptq"),
        ("auto_round_awq", awq(128, half), "auto_round:auto_awq"),
    ]:
        add(name, "UINT4_128", tensors, "auto-round", packing_format=packing)

    for name, type_name, form, bits, group, symmetric, dtype in [
        ("packed_asymmetric", "UINT4", "pack-quantized", 4, 32, False, brain),
        ("packed_narrow_groups", "F32", "pack-quantized", 4, 16, False, half),
        ("packed_int8", "Q8_0", "pack-quantized", 8, 128, True, half),
        ("int8_rows", "Q8_0", "int-quantized", 8, 0, True, brain),
    ]:
        grouping = {"strategy": "group", "group_size": group} if group else {"strategy": "channel"}
        weights = {"num_bits": bits, "symmetric": symmetric, "type": "int"} | grouping
        tensors, groups = compressed(form, weights, dtype), {"all": {"weights": weights}}
        add(name, type_name, tensors, "compressed-tensors", format=form, config_groups=groups)

    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "cases.json").write_text(json.dumps(cases, indent=1) + "\n")
    importlib.import_module("safetensors.torch").save_file(
        {
            f"{name}.{leaf}": tensor.contiguous().clone()
            for name, tensors in matrices.items()
            for leaf, tensor in tensors.items()
        },
        FOLDER / "matrices.safetensors",
    )


if __name__ == "__main__":
    main()
