"""Runs one measurement on tacit or on ik_llama.cpp's programs, and reads the result."""

import json
import os
import shlex
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from http_load import BenchmarkError, complete, running_server

PREFILL_TOKENS = 512
DECODE_TOKENS = 32
DEEP_PREFILL_TOKENS = 2048  # the peer's best batch at depth
FIRST_PROMPT = list(range(100, 116))


def output_of(command: list[str], environment: dict[str, str] | None = None) -> str:
    """Standard output and then standard error: the peer prints its results to either."""
    variables = {**os.environ, **(environment or {})}
    result = subprocess.run(command, capture_output=True, env=variables, check=False)
    text = (result.stdout + b"\n" + result.stderr).decode(errors="replace")
    if result.returncode != 0:
        raise BenchmarkError(f"{shlex.join(command)} failed:\n{text[-2000:]}")
    return text


def first_json(text: str) -> Any:
    return json.JSONDecoder().raw_decode(text.lstrip())[0]


def seconds_to_first_token(server: list[str]) -> float:
    start = time.perf_counter()
    with running_server(server) as port:
        complete(port, FIRST_PROMPT, 1, temperature=0)
        return time.perf_counter() - start


@dataclass
class Tacit:
    program: Path
    model: Path
    threads: int
    isa: str

    def command(self, subcommand: str) -> list[str]:
        return [str(self.program), subcommand, str(self.model), "--threads", str(self.threads)]

    def bench(
        self, prefill: int, decode: int, depth: int = 0, streams: int = 1, runs: int = 2
    ) -> Any:
        work = f"-p {prefill} -n {decode} -d {depth} --streams {streams} -r {runs} --json"
        return first_json(output_of(self.command("bench") + work.split(), {"TACIT_ISA": self.isa}))

    def prefill(self) -> float:
        return float(self.bench(PREFILL_TOKENS, 0)["prefill_tokens_per_s"])

    def decode(self, streams: int, depth: int = 0) -> float:
        return float(self.bench(0, DECODE_TOKENS, depth, streams)["decode_tokens_per_s"])

    def at_depth(self, depth: int) -> tuple[float, float]:
        """Prefill and decode."""
        result = self.bench(DEEP_PREFILL_TOKENS, 4 * DECODE_TOKENS, depth, runs=1)
        return result["prefill_tokens_per_s"], result["decode_tokens_per_s"]

    def server(self, prompt: int, is_capped: bool) -> list[str]:
        isa = ["env", f"TACIT_ISA={self.isa}"] if self.isa else []
        return [*isa, *self.command("serve"), "--speculative", "off"]

    def start(self) -> float:
        return seconds_to_first_token(self.command("serve"))

    def plan_past_memory(self) -> Any:
        memory = ["--memory", str(self.model.stat().st_size), "--json"]
        return first_json(output_of(self.command("plan") + memory))


@dataclass
class Peer:
    """Each measurement has the flags that are the peer's fastest for it on the GLM-5 slice."""

    folder: Path
    model: Path
    threads: int
    is_mainline: bool  # llama.cpp itself, which has none of these flags and needs none

    def tuned(self, flags: str) -> str:
        return "" if self.is_mainline else flags

    def command(self, program: str, flags: str) -> list[str]:
        return [
            str(self.folder / program),
            "-m",
            str(self.model),
            "-t",
            str(self.threads),
            *flags.split(),
        ]

    def bench(self, flags: str) -> float:
        """The best result, if the flags list several settings."""
        results = first_json(output_of(self.command("llama-bench", f"{flags} -r 2 -o json")))
        return max(float(result["avg_ts"]) for result in results)

    def prefill(self) -> float:
        return self.bench(f"-p {PREFILL_TOKENS} -n 0 {self.tuned('-mla 3 -mmp 0 -thp 1')}")

    def decode(self, streams: int) -> float:
        if streams == 1:
            return self.bench(f"-p 0 -n {DECODE_TOKENS} {self.tuned('-mla 3 -rtr 1 -thp 1')}")
        work = f"-c 2048 -npp 1 -ntg {DECODE_TOKENS} -npl {streams}"
        flags = f"{work} {self.tuned('-mla 3 -rtr -thp')}"
        table = output_of(self.command("llama-batched-bench", flags))
        rows = [[cell.strip() for cell in line.split("|")] for line in table.splitlines()]
        heading = next(row for row in rows if "S_TG t/s" in row)
        result = next(row for row in rows if row[1:3] == ["1", str(DECODE_TOKENS)])
        return float(result[heading.index("S_TG t/s")])

    def at_depth(self, depth: int) -> tuple[float, float]:
        batch = DEEP_PREFILL_TOKENS
        work = f"-c {depth + batch} -b {batch} -ub {batch} -n {DECODE_TOKENS}"
        work += f" --sweep-stride {depth // batch}"
        flags = f"{work} -mla 1 --no-mmap -thp --dsa -fidx --output-format jsonl"
        lines = output_of(self.command("llama-sweep-bench", flags)).splitlines()
        results = [json.loads(line) for line in lines if line.startswith('{"n_kv_max"')]
        result = next(result for result in results if result["n_kv"] == depth)
        return result["speed_pp"], result["speed_tg"]

    def server(self, prompt: int, is_capped: bool) -> list[str]:
        batch = min(prompt, DEEP_PREFILL_TOKENS)
        if is_capped:
            # Mainline would copy the weights out of their mapping to repack them.
            flags = (
                "--no-repack" if self.is_mainline else "-mla 3 --defer-experts --prefetch-experts"
            )
        elif prompt > 2 * DEEP_PREFILL_TOKENS:
            flags = self.tuned("-mla 1 --no-mmap -thp --dsa -fidx")
        else:
            flags = self.tuned("-mla 3 --no-mmap -thp")
        work = f"-c {prompt + 512} -np 1 -b {batch} -ub {batch} --cache-ram 0"
        return self.command("llama-server", f"{work} {flags}")

    def start(self) -> float:
        return seconds_to_first_token(self.command("llama-server", "-c 2048 -mla 3 -rtr -thp"))
