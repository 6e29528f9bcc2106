"""Check what nvcc made of the kernels that a step spends its time in.

Each must keep its values in registers, load 128 bits at a time, and, unless it works in float32,
use the tensor cores. None may touch the operands of a wgmma that is still running.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# Patterns for demangled names. Each must match some kernel on every architecture.
HOT_KERNELS = [
    r"\bnarrow_product<[\d, ]+void>",
    r"\bnarrow_product<.*LowBitTiles>",
    r"\bexpert_sum<",
    r"\bstaging_product\(",
    r"\bmerging_product\(",
    r"\brouting_product\(",
    r"\bwide_product<(?!.*StoredTile)",
    r"\bint8_product<",
    r"\battention<.*TensorMaths",
    r"\bscore[<(]",
    r"\bscore_best<",
]
HOPPER_KERNELS = [r"\bwgmma_product<"]  # empty elsewhere
FLOAT_KERNELS = [r"\bdelta_rule<", r"\bconvolution\(", r"\bcompression\("]

INSTRUCTION = re.compile(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+\s+)?([A-Z][\w.]*)([^;]*)")


def overwrites_wgmma_operands(instructions: list[tuple[str, str]]) -> bool:
    """Whether a register is written, or a branch taken, while a wgmma may still be reading it."""
    groups: list[set[int]] = [set()]  # the last is not committed yet
    for opcode, operands in instructions:
        running = set().union(*groups)
        if opcode.startswith("HGMMA"):
            first = int(re.findall(r"\bR(\d+)", operands)[1])
            groups[-1].update(range(first, first + 4))
            if "gsb0" in operands:
                groups.append(set())
        elif opcode == "WARPGROUP.DEPBAR.LE":
            groups = groups[-1 - int(operands.split(",")[1], 16) :]
        elif running and opcode.startswith("BRA"):
            return True
        elif written := re.match(r"\s*(?:P\w+, )?R(\d+)", operands):
            count = 4 if ".128" in opcode else 2 if re.search(r"\.64|WIDE|CS2R", opcode) else 1
            if running.intersection(range(int(written[1]), int(written[1]) + count)):
                return True
    return False


@dataclass
class Kernel:
    architecture: str
    name: str
    instructions: list[tuple[str, str]] = field(default_factory=list)  # opcodes and operands

    def count(self, pattern: str) -> int:
        return sum(1 for opcode, _ in self.instructions if re.match(pattern, opcode))

    def flaws(self, multiplies_tiles: bool) -> Iterator[str]:
        if accesses := self.count(r"(LDL|STL)\b"):
            yield f"{accesses} accesses to local memory"
        if not self.count(r"(LDG|LDGSTS)\..*\b128\b"):
            yield "no 128-bit load"
        if multiplies_tiles and not self.count(r"(HG?|I)MMA\b"):
            yield "no tensor-core instruction"
        if overwrites_wgmma_operands(self.instructions):
            yield "the operands of a running wgmma are at risk"


def output_of(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def read_kernels(library: Path) -> list[Kernel]:
    kernels: list[Kernel] = []
    architecture = ""
    for line in output_of("cuobjdump", "--dump-sass", str(library)).splitlines():
        if found := INSTRUCTION.search(line):
            kernels[-1].instructions.append((found[1], found[2]))
        elif found := re.search(r"code for (sm_\w+)", line):
            architecture = found[1]
        elif found := re.search(r"Function : (\S+)", line):
            kernels.append(Kernel(architecture, output_of("c++filt", found[1]).strip()))
    return kernels


def problems(kernels: list[Kernel]) -> Iterator[str]:
    hopper = HOPPER_KERNELS if kernels[0].architecture == "sm_90a" else []
    for pattern in HOT_KERNELS + hopper + FLOAT_KERNELS:
        hot = [kernel for kernel in kernels if re.search(pattern, kernel.name)]
        if not hot:
            yield f"no kernel matches {pattern}"
        for kernel in hot:
            name = re.sub(r"^void |tacit::cuda::|\(anonymous namespace\)::", "", kernel.name)
            yield from (f"{name}: {flaw}" for flaw in kernel.flaws(pattern not in FLOAT_KERNELS))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libtacit_cuda.a")
    kernels = read_kernels(parser.parse_args().library)
    passed = bool(kernels)
    for architecture in sorted({kernel.architecture for kernel in kernels}):
        own = [kernel for kernel in kernels if kernel.architecture == architecture]
        found = list(problems(own))
        print(f"{architecture}: {len(own)} kernels, {len(found)} problems", *found, sep="\n  ")
        passed = passed and not found
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
