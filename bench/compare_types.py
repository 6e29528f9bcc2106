#!/usr/bin/env python3
"""Compare tacit's routed experts with ik_llama.cpp's, by weight type. Run nothing else meanwhile.

  bench/compare_types.py --peer PATH/TO/ik_llama.cpp/build/ggml/src/libggml.so [TYPE...]

The peer does the work that weight_types.cpp times, through its fused ops and in huge pages. It runs
with its weights as stored and again repacked, and the faster counts.
"""

import argparse
import ctypes
import itertools
import mmap
import random
import statistics
import subprocess
import time
from ctypes import c_bool, c_char_p, c_float, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"

# As in weight_types.cpp.
HIDDEN, WIDTH, USED, EXPERTS = 6144, 2048, 8, 16
ROWS = [1, 16, 64]
LEAST_SECONDS, LEAST_STEPS = 0.1, 3

TYPES = (
    "IQ2_XXS IQ2_XS IQ2_S Q2_K IQ3_XXS IQ3_S Q3_K IQ4_XS MXFP4 Q4_0 Q4_K NVFP4 INT4 "
    "Q5_K Q6_K FP8 Q8_0"
)

# The peer's numbers for the types that it has, and for SiLU.
PEER_TYPES = {
    "Q4_0": 2, "Q4_1": 3, "Q5_0": 6, "Q5_1": 7, "Q8_0": 8, "Q2_K": 10, "Q3_K": 11, "Q4_K": 12,
    "Q5_K": 13, "Q6_K": 14, "IQ2_XXS": 16, "IQ2_XS": 17, "IQ3_XXS": 18, "IQ1_S": 19, "IQ4_NL": 20,
    "IQ3_S": 21, "IQ2_S": 22, "IQ4_XS": 23, "IQ1_M": 29, "BF16": 30, "MXFP4": 39,
}  # fmt: skip
F32, I32, SILU = 0, 26, 10


class InitParams(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("memory", c_void_p), ("no_alloc", c_bool))


class Peer:
    """Calls the peer's tensor library."""

    def __init__(self, library: Path, threads: int) -> None:
        self.threads = threads
        self.ggml = ctypes.CDLL(str(library))
        pointer, count = c_void_p, c_int64
        signatures: dict[str, tuple[type | None, list[type]]] = {
            "ggml_init": (pointer, [InitParams]),
            "ggml_free": (None, [pointer]),
            "ggml_row_size": (c_size_t, [c_int, count]),
            "ggml_quantize_chunk": (
                c_size_t,
                [c_int, pointer, c_char_p, count, count, count, pointer, pointer],
            ),
            "ggml_new_tensor_3d": (pointer, [pointer, c_int, count, count, count]),
            "ggml_get_data": (pointer, [pointer]),
            "ggml_moe_up_gate": (pointer, [pointer, pointer, pointer, pointer, pointer, c_int]),
            "ggml_mul_mat_id": (pointer, [pointer, pointer, pointer, pointer]),
            "ggml_new_graph": (pointer, [pointer]),
            "ggml_build_forward_expand": (None, [pointer, pointer]),
            "ggml_graph_compute_with_ctx": (c_int, [pointer, pointer, c_int]),
            "iqk_repack_tensor": (None, [pointer]),
        }
        for name, (result, arguments) in signatures.items():
            function = getattr(self.ggml, name)
            function.restype, function.argtypes = result, arguments

        self.memory = mmap.mmap(-1, 2 << 30, flags=mmap.MAP_PRIVATE)
        self.memory.madvise(mmap.MADV_HUGEPAGE)
        self.values = (c_float * (8 * HIDDEN))(*(random.gauss(0, 1) for _ in range(8 * HIDDEN)))
        self.context = 0

    def rates(self, kind: int) -> list[float]:
        """Billions of multiply-adds a second, for each of ROWS."""
        address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        self.context = self.ggml.ggml_init(InitParams(len(self.memory), address, False))
        blocks = self.quantised(kind)
        shapes = [(HIDDEN, WIDTH), (HIDDEN, WIDTH), (WIDTH, HIDDEN)]
        matrices = [self.tensor(kind, (*shape, EXPERTS), blocks) for shape in shapes]
        stored = self.warm_rates(matrices)
        for matrix in matrices:
            self.ggml.iqk_repack_tensor(matrix)
        repacked = self.warm_rates(matrices)
        self.ggml.ggml_free(self.context)
        return [max(pair) for pair in zip(stored, repacked, strict=True)]

    def quantised(self, kind: int) -> bytes:
        """A few random rows."""
        out = ctypes.create_string_buffer(8 * self.ggml.ggml_row_size(kind, HIDDEN))
        weights = (c_float * len(self.values))(*(value / HIDDEN**0.5 for value in self.values))
        importance = (c_float * HIDDEN)(*[1] * HIDDEN)
        self.ggml.ggml_quantize_chunk(kind, weights, out, 0, 8, HIDDEN, importance, None)
        return out.raw

    def tensor(self, kind: int, shape: tuple[int, int, int], pattern: bytes) -> int:
        """A tensor that repeats `pattern`. Its shape is innermost first."""
        tensor: int = self.ggml.ggml_new_tensor_3d(self.context, kind, *shape)
        data = self.ggml.ggml_get_data(tensor)
        size = self.ggml.ggml_row_size(kind, shape[0]) * shape[1] * shape[2]
        for offset in range(0, size, len(pattern)):
            ctypes.memmove(data + offset, pattern, min(len(pattern), size - offset))
        return tensor

    def warm_rates(self, matrices: list[int]) -> list[float]:
        self.rate(matrices, 1)
        return [self.rate(matrices, rows) for rows in ROWS]

    def rate(self, matrices: list[int], rows: int) -> float:
        gate, up, down = matrices
        inputs = self.tensor(F32, (HIDDEN, 1, rows), bytes(self.values))
        graphs = []
        for first in (0, USED):
            chosen = bytes((c_int32 * USED)(*range(first, first + USED)))
            ids = self.tensor(I32, (USED, rows, 1), chosen)
            gated = self.ggml.ggml_moe_up_gate(self.context, up, gate, inputs, ids, SILU)
            graphs.append(self.ggml.ggml_new_graph(self.context))
            out = self.ggml.ggml_mul_mat_id(self.context, down, gated, ids)
            self.ggml.ggml_build_forward_expand(graphs[-1], out)

        seconds: list[float] = []
        for graph in itertools.cycle(graphs):
            start = time.perf_counter()
            self.ggml.ggml_graph_compute_with_ctx(self.context, graph, self.threads)
            seconds.append(time.perf_counter() - start)
            if sum(seconds) >= LEAST_SECONDS and len(seconds) >= LEAST_STEPS:
                break
        return 3 * USED * WIDTH * HIDDEN * rows / statistics.median(seconds) / 1e9


def cell(ours: list[float], theirs: list[float]) -> str:
    text = f"{statistics.median(ours):.0f}"
    if not theirs:
        return text
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return f"{text}, {statistics.median(ratios):.2f} ({min(ratios):.1f} to {max(ratios):.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("types", nargs="*", default=TYPES.split())
    parser.add_argument("--peer", type=Path, required=True, help="its libggml.so")
    parser.add_argument("--tacit", type=Path, default=BUILD / "bench" / "weight_types_bench")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    peer = Peer(options.peer.resolve(), options.threads)

    print("| Type | Bits | " + " | ".join(f"{rows} per expert" for rows in ROWS) + " |")
    print("|---" * (2 + len(ROWS)) + "|")
    for name in options.types:
        ours, theirs = [], []
        for _ in range(options.rounds):
            command = [options.tacit, str(options.threads), name]
            _, bits, *rates = subprocess.check_output(command, text=True).split()
            ours.append([float(rate) for rate in rates])
            if name in PEER_TYPES:
                theirs.append(peer.rates(PEER_TYPES[name]))
        cells = [cell([r[i] for r in ours], [r[i] for r in theirs]) for i in range(len(ROWS))]
        print(f"| {name} | {bits} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
