"""Writes a benchmark model as a GGUF: a few layers at their real widths, with random weights."""

import argparse
import itertools
import math
import string
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

# Small outputs keep each token's own embedding dominant, so routing stays spread out.
OUTPUT_GAIN = 0.3


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]  # outermost dimension first
    type: Type
    std: float  # 0 makes a vector of `fill`, and for I32, rows of different numbers below it
    fill: float = 0.0


class Vocabulary(NamedTuple):
    size: int
    pre_tokenizer: str
    specials: list[str]  # the first ends a text, and the second begins one
    chat_template: str


def matrix(name: str, shape: tuple[int, ...], type: Type, gain: float = 1.0) -> Tensor:
    return Tensor(f"{name}.weight", shape, type, gain / math.sqrt(shape[-1]))


def norm(name: str, width: int) -> Tensor:
    return constant(f"{name}.weight", width, 1.0)


def constant(name: str, width: int, value: float = 0.0) -> Tensor:
    return Tensor(name, (width,), Type.F32, 0.0, value)


def expert_tensors(
    experts: int, width: int, hidden: int, up: Type = Type.Q4_K, down: Type = Type.Q5_K
) -> Iterator[Tensor]:
    """The routed experts, and a shared one of the same width."""
    yield matrix("ffn_gate_exps", (experts, width, hidden), up)
    yield matrix("ffn_up_exps", (experts, width, hidden), up)
    yield matrix("ffn_down_exps", (experts, hidden, width), down, OUTPUT_GAIN)
    yield matrix("ffn_gate_shexp", (width, hidden), Type.Q8_0)
    yield matrix("ffn_up_shexp", (width, hidden), Type.Q8_0)
    yield matrix("ffn_down_shexp", (hidden, width), Type.Q8_0, OUTPUT_GAIN)


def hyper_connection_tensors(streams: int, hidden: int) -> Iterator[Tensor]:
    mixes = streams * (streams + 2)
    for half in ("attn", "ffn"):
        yield matrix(f"hc_{half}_fn", (mixes, streams * hidden), Type.F32)
        yield constant(f"hc_{half}_base.weight", mixes)
        yield constant(f"hc_{half}_scale.weight", 3, 1.0)


def model_tensors(
    layers: Iterable[Iterable[Tensor]], ending: list[Tensor] | None, tokens: int, hidden: int
) -> Iterator[Tensor]:
    yield Tensor("token_embd.weight", (tokens, hidden), Type.Q8_0, 1.0)
    for number, layer in enumerate(layers):
        for tensor in layer:
            yield tensor._replace(name=f"blk.{number}.{tensor.name}")
    yield from ending or [norm("output_norm", hidden)]
    yield matrix("output", (tokens, hidden), Type.Q6_K, 2.0)


def half(value: float) -> np.ndarray:
    return np.array([value], np.float16).view(np.uint8)


def random_data(tensor: Tensor, rng: np.random.Generator) -> np.ndarray:
    """Random blocks, with scales set so that the values have mean 0 and about `tensor.std`."""
    if tensor.type == Type.F32:
        return rng.normal(tensor.fill, tensor.std, tensor.shape).astype(np.float32)
    if tensor.type == Type.I32:
        choices = rng.random((tensor.shape[0], int(tensor.fill))).argsort()
        return choices[:, : tensor.shape[1]].astype(np.int32)
    values, size = gguf.GGML_QUANT_SIZES[tensor.type]
    count = math.prod(tensor.shape) // values
    words = rng.bit_generator.random_raw(-(-count * size // 8))
    blocks: np.ndarray = words.view(np.uint8)[: count * size].reshape(count, size)
    if tensor.type == Type.Q8_0:
        blocks[:, :2] = half(tensor.std / 73.9)
        blocks[:, 2:] = np.maximum(blocks[:, 2:].view(np.int8), -127).view(np.uint8)
    elif tensor.type == Type.MXFP4:
        blocks[:, 0] = 127 + round(math.log2(tensor.std / 2.93))
    elif tensor.type == Type.Q5_1:
        blocks[:, :2], blocks[:, 2:4] = half(tensor.std / 9.23), half(-15.5 * tensor.std / 9.23)
    elif tensor.type == Type.Q6_K:
        blocks[:, 192:208] = blocks[:, 192:208] & 63 | 64
        blocks[:, 208:] = half(tensor.std / (18.5 * 97))
    else:  # Q4_K and Q5_K: each sub-block's minimum repeats its scale, which centres it
        levels = 16 if tensor.type == Type.Q4_K else 32
        step = tensor.std / (levels / math.sqrt(12) * 36.5)
        blocks[:, :2], blocks[:, 2:4] = half(step), half(step * (levels - 1) / 2)
        blocks[:, 8:12] = blocks[:, 4:8]
        blocks[:, 12:16] = (blocks[:, 12:16] & 15) * 17
    return blocks


def add_tokenizer(writer: gguf.GGUFWriter, vocabulary: Vocabulary) -> None:
    """A byte-level BPE whose merges are short runs of letters, alone and after a space."""
    specials = vocabulary.specials
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [chr(code) for code in [*printable, *range(256, 512 - len(printable))]]
    letters, space = string.ascii_letters, chr(256 + 32)
    pairs = itertools.chain(
        ((space, a) for a in letters),
        itertools.product(letters, letters),
        ((space + a, b) for a in letters for b in letters),
        ((a + b, c) for a, b, c in itertools.product(string.ascii_lowercase, repeat=3)),
        ((a + b + c, d) for a, b, c, d in itertools.product(string.ascii_lowercase, repeat=4)),
    )
    merges = list(itertools.islice(pairs, vocabulary.size - len(tokens) - len(specials)))
    tokens += [left + right for left, right in merges]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(vocabulary.pre_tokenizer)
    writer.add_token_list(tokens + specials)
    writer.add_token_types([1] * len(tokens) + [3] * len(specials))
    writer.add_token_merges([f"{left} {right}" for left, right in merges])
    writer.add_eos_token_id(len(tokens))
    writer.add_bos_token_id(len(tokens) + 1)
    writer.add_chat_template(vocabulary.chat_template)


def parse_options(description: str, experts: int, *switches: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("path")
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--experts", type=int, default=experts)
    parser.add_argument("--vocabulary", type=int, help="tokens, in place of the slice's few")
    parser.add_argument("--seed", type=int, default=0)
    for switch in switches:
        parser.add_argument(switch, action="store_true")
    return parser.parse_args()


def write_slice(
    options: argparse.Namespace,
    architecture: str,
    settings: dict[str, Any],
    vocabulary: Vocabulary,
    layers: Iterable[Iterable[Tensor]],
    ending: list[Tensor] | None = None,
) -> None:
    """`settings` are the keys that start with the architecture, without it.

    `ending` has the tensors between the layers and the output, if they are not just a norm.
    """
    vocabulary = vocabulary._replace(size=options.vocabulary or vocabulary.size)
    writer = gguf.GGUFWriter(options.path, architecture)
    sizes = {"block_count": options.layers, "expert_count": options.experts}
    for key, value in (sizes | {"vocab_size": vocabulary.size} | settings).items():
        if type(value) is int:
            writer.add_uint32(f"{architecture}.{key}", value)
        elif isinstance(value, np.ndarray):
            kinds = gguf.GGUFValueType
            writer.add_key_value(f"{architecture}.{key}", value.tolist(), kinds.ARRAY, kinds.UINT64)
        else:
            writer.add_key_value(f"{architecture}.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.add_name(f"{architecture}-slice")
    add_tokenizer(writer, vocabulary)
    tensors = list(model_tensors(layers, ending, vocabulary.size, settings["embedding_length"]))
    for tensor in tensors:
        values, size = gguf.GGML_QUANT_SIZES[tensor.type]
        nbytes = math.prod(tensor.shape) // values * size
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), nbytes, tensor.type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    rng = np.random.default_rng(options.seed)
    for tensor in tensors:
        writer.write_tensor_data(random_data(tensor, rng))
    writer.close()
