"""Times in PyTorch the work that cuda_bench times: in BF16, on contiguous memory, in graphs."""

import statistics
from collections.abc import Callable

import torch

TURNS = 8  # among this many tensors, so that none stays in the L2 cache
LATENT = 576
RANK = 512


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def report(name: str, work: Callable[[int], object]) -> None:
    work(0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for turn in range(TURNS):
            work(turn)
    times = []
    for _ in range(5):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(10):
            graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / (10 * TURNS))
    print(f"{'PyTorch ' + name:<52}{statistics.median(times):>10.1f} us", flush=True)


def time_product(weights: torch.Tensor, rows: int) -> None:
    inputs = random(rows, weights.shape[-1])
    report(f"BF16 6144 x 16384, {rows} rows", lambda turn: inputs @ weights[turn].T)


def time_attention(heads: int, sequences: int) -> None:
    cache = random(TURNS, sequences, 32768, LATENT)
    queries = random(sequences, heads, LATENT) / 16

    def attend(turn: int) -> torch.Tensor:
        weights = torch.softmax(queries @ cache[turn].mT, dim=-1)
        return weights @ cache[turn, :, :, :RANK]

    report(f"attention, {heads} heads, {sequences} x 1 rows at 32768", attend)


def main() -> None:
    weights = random(TURNS, 6144, 16384)
    for rows in (1, 8, 16, 32, 128, 2048):
        time_product(weights, rows)
    for heads in (8, 16, 64):
        for sequences in (1, 8):
            time_attention(heads, sequences)


if __name__ == "__main__":
    main()
