"""Writes a tiny Llama in GGUF that recites scripts, for tests that need a model to say something.

Each token of a script has a dimension of its own, and the output matrix maps it to the next token.
Where a marker recurs with another successor, the one attention head decides: it finds the latest
cue in the context, which is a token that comes only once, and that favours the right successor.
"""

import struct
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

Piece = str | bytes

HEAD = 32  # values in the head, and so the most cues
ONE, FIRST_CUE, FIRST_STATE = 0, 1, 1 + HEAD  # dimensions of the residual stream
NORMAL, CONTROL, USER_DEFINED = 1, 3, 4

CONTROLS = ["<|endoftext|>", "<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"]
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
MARKERS += ["<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"]
END = "<|user|>"
AWAIT_RESULTS = "<|observation|>"

# GLM's syntax. As with GLM, reasoning is dropped once the user has spoken again.
TEMPLATE = """\
{%- set turn = namespace(start=0) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set turn.start = loop.index0 %}{% endif %}
{%- endfor %}
{%- if tools %}<|system|>{{ tools | tojson }}{% endif %}
{%- for m in messages %}
  {%- if m.role == 'assistant' %}<|assistant|><think>
    {{- m.reasoning_content if loop.index0 > turn.start }}</think>{{ m.content | trim }}
    {%- for call in m.tool_calls %}<tool_call>{{ call.function.name }}
      {%- for key, value in call.function.arguments.items() %}<arg_key>{{ key }}</arg_key>
        {{- '<arg_value>' }}{{ value if value is string else value | tojson }}</arg_value>
      {%- endfor %}</tool_call>
    {%- endfor %}
  {%- elif m.role == 'tool' %}<|observation|>{{ m.content }}
  {%- else %}<|{{ m.role }}|>{{ m.content }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}<|assistant|><think>
  {{- '</think>' if enable_thinking is false }}
{%- endif %}"""


@dataclass
class Script:
    """`pieces` are tokens, the first being the prompt's last. A script with a `cue` takes over from
    those before it once that token is in the context."""

    pieces: Sequence[Piece]
    cue: str | None = None


def as_bytes(piece: Piece) -> bytes:
    return piece.encode() if isinstance(piece, str) else piece


def byte_level_spelling(data: bytes) -> str:
    hidden = [*range(33), *range(127, 161), 173]
    return "".join(chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in data)


class Matrix:
    def __init__(self, rows: int, columns: int) -> None:
        self.shape = (columns, rows)
        self.values = array("f", bytes(4 * rows * columns))

    def __setitem__(self, place: tuple[int, int], value: float) -> None:
        self.values[place[0] * self.shape[0] + place[1]] = value


def plan(
    scripts: Sequence[Script], specials: set[bytes]
) -> tuple[dict[bytes, list[bytes]], dict[bytes, list[bytes]]]:
    """The successors of each token, and those that each cue favours, both in order of first use."""
    uses = Counter(as_bytes(piece) for script in scripts for piece in script.pieces)
    successors: dict[bytes, list[bytes]] = {}
    favoured: dict[bytes, list[bytes]] = {}
    for script in scripts:
        cue = as_bytes(script.cue) if script.cue else None
        for token, following in pairwise(map(as_bytes, script.pieces)):
            if uses[token] == 1 and len(token) > 1 and token not in specials:
                cue = token
            known = successors.setdefault(token, [])
            if following not in known:
                known.append(following)
            if following != known[0]:
                assert cue is not None, f"nothing tells the uses of {token!r} apart"
                favoured.setdefault(cue, []).append(following)
    assert len(favoured) <= HEAD
    return successors, favoured


def make_weights(
    scripts: Sequence[Script], ids: dict[bytes, int], specials: set[bytes]
) -> dict[str, Matrix]:
    successors, favoured = plan(scripts, specials)
    states = {token: FIRST_STATE + i for i, token in enumerate({**successors, **favoured})}
    width = (FIRST_STATE + len(states) + 31) // 32 * 32
    embedding, output = Matrix(len(ids), width), Matrix(len(ids), width)
    query, key, value = (Matrix(HEAD, width) for _ in range(3))
    merge = Matrix(width, HEAD)
    normed = (width / 2) ** 0.5  # what a norm makes of each of the two ones in an embedding

    for token, token_id in ids.items():
        embedding[token_id, ONE] = 1
        if token in states:
            embedding[token_id, states[token]] = 1
    output[ids[END.encode()], ONE] = 10  # off the script, it stops
    for token, following in successors.items():
        for rank, successor in enumerate(following):
            output[ids[successor], states[token]] = 60 if rank == 0 else 50
    query[HEAD - 1, ONE] = HEAD**0.5 / normed  # RoPE all but leaves the last value alone
    for rank, (cue, following) in enumerate(favoured.items()):
        key[HEAD - 1, states[cue]] = 30 * (rank + 1) / normed
        value[rank, states[cue]] = 1 / normed
        merge[FIRST_CUE + rank, rank] = 1
        for successor in following:
            output[ids[successor], FIRST_CUE + rank] = 30

    norm = Matrix(1, width)
    norm.values = array("f", [1] * width)
    layer = {"attn_norm": norm, "attn_q": query, "attn_k": key, "attn_v": value}
    layer |= {"attn_output": merge, "ffn_norm": norm, "ffn_down": Matrix(width, 32)}
    layer |= {"ffn_gate": Matrix(32, width), "ffn_up": Matrix(32, width)}
    weights = {"token_embd": embedding, "output_norm": norm, "output": output}
    return weights | {f"blk.0.{name}": matrix for name, matrix in layer.items()}


def packed(value: object) -> tuple[int, bytes]:
    """A GGUF value's type and bytes."""
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        items = [packed(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(data for _, data in items)
    return (
        (6, struct.pack("<f", value)) if isinstance(value, float) else (5, struct.pack("<i", value))
    )


def write_gguf(path: Path, metadata: dict[str, object], weights: dict[str, Matrix]) -> None:
    head = b"GGUF" + struct.pack("<IQQ", 3, len(weights), len(metadata))
    for name, value in metadata.items():
        kind, data = packed(value)
        head += packed(name)[1] + struct.pack("<I", kind) + data
    body = b""
    for name, matrix in weights.items():
        shape = matrix.shape[:1] if name.endswith("norm") else matrix.shape
        head += packed(f"{name}.weight")[1]
        head += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 0, len(body))
        body += matrix.values.tobytes()
    path.write_bytes(head + bytes(-len(head) % 32) + body)


def write_reciter(
    path: Path, *scripts: Script, template: str = TEMPLATE, markers: Sequence[str] = tuple(MARKERS)
) -> Path:
    """Prompts are read as bytes, so no prompt spells a reply in the tokens that it was made of."""
    types = {bytes([byte]): NORMAL for byte in range(256)} | {b"~~": NORMAL}
    types |= {text.encode(): CONTROL for text in CONTROLS}
    types |= {text.encode(): USER_DEFINED for text in markers}
    specials = {token for token, kind in types.items() if kind != NORMAL}
    for script in scripts:
        for piece in script.pieces:
            types.setdefault(as_bytes(piece), NORMAL)
    ids = {token: index for index, token in enumerate(types)}
    weights = make_weights(scripts, ids, specials)
    metadata: dict[str, object] = {
        "general.architecture": "llama",
        "llama.block_count": 1,
        "llama.context_length": 1 << 18,
        "llama.embedding_length": weights["output"].shape[0],
        "llama.feed_forward_length": 32,
        "llama.attention.head_count": 1,
        "llama.attention.head_count_kv": 1,
        "llama.attention.key_length": HEAD,
        "llama.attention.value_length": HEAD,
        "llama.attention.layer_norm_rms_epsilon": 1e-6,
        "llama.rope.dimension_count": HEAD,
        "llama.rope.freq_base": 1e12,
        "tokenizer.chat_template": template,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": [
            token.decode() if token in specials else byte_level_spelling(token) for token in types
        ],
        "tokenizer.ggml.token_type": list(types.values()),
        "tokenizer.ggml.merges": ["~ ~"],
        "tokenizer.ggml.eos_token_id": ids[b"<|endoftext|>"],
        "tokenizer.ggml.eot_token_id": ids[END.encode()],
        "tokenizer.ggml.eom_token_id": ids[AWAIT_RESULTS.encode()],
    }
    write_gguf(path, metadata, weights)
    return path
