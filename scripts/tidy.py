"""Run clang-tidy on a build's source files, skipping those that have already passed as they are.

A pass is remembered under a hash of all that it depends on: the text of the file and of its
includes, the flags, the configuration and the version of clang-tidy. The path of the checkout is
left out, so that clones share their passes. Those of the last full check are committed, for
machines that have no cache.

Files are taken one by one. Batches would be three times as fast, but would hide a missing #include.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tacit" / "clang-tidy"
RECORD = ROOT / ".ci" / "passed" / "clang-tidy"
CACHE_SECONDS = 30 * 24 * 3600
# Earlier versions also search the system headers, which takes three times as long.
TIDY = "clang-tidy-22"
COMPILER = "clang++-22"
# The build's own compiler reports warnings, and some of its flags are unknown to Clang.
EXTRA_FLAGS = ["-Wno-error", "-Wno-unknown-warning-option"]
# Its files are checked as the emulator compiles them, which Clang can do without the toolkit.
EMULATED_TARGET = "/tacit_cuda.dir/"


@dataclass
class Compilation:
    directory: Path
    flags: list[str]  # without the compiler, the source file or the output


def sources_in(file: Path, build: Path) -> list[Path]:
    """The checkout's files that are compiled as this one, which may be a batch of CMake's."""
    is_batch = file.parent.name == "Unity"
    names = re.findall(r'#include "(.*)"', file.read_text()) if is_batch else [file]
    sources = [Path(os.path.normpath(name)) for name in names]
    return [source for source in sources if not source.is_relative_to(build.resolve())]


def read_compilations(build: Path) -> dict[Path, list[Compilation]]:
    compilations = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        output = words.index("-o")
        if EMULATED_TARGET in words[output + 1]:
            continue
        left_out = ("-Werror", entry["file"])
        flags = [word for word in words[1:output] + words[output + 2 :] if word not in left_out]
        for source in sources_in(Path(entry["file"]), build):
            compilations[source].append(Compilation(Path(entry["directory"]), flags))
    return compilations


def output_of(command: list[str], directory: Path = ROOT) -> bytes:
    """A failure is left for clang-tidy to report."""
    return subprocess.run(command, cwd=directory, capture_output=True, check=False).stdout


def fingerprint(source: Path, compilations: list[Compilation], version: bytes) -> str:
    parts = [version, output_of([TIDY, "--dump-config", str(source), "--"])]
    for compilation in compilations:
        # Unlike plain preprocessing, this keeps comments and macros, which the checks also read.
        command = [COMPILER, *compilation.flags, str(source), *EXTRA_FLAGS]
        command += ["-E", "-frewrite-includes"]
        parts += [" ".join(command).encode(), output_of(command, compilation.directory)]
    return hashlib.sha256(b"\0".join(parts).replace(bytes(ROOT), b"")).hexdigest()[:32]


def check(source: Path, compilations: list[Compilation], stamp: Path) -> bool:
    if not stamp.exists():
        for compilation in compilations:
            command = [TIDY, "--quiet", str(source), "--", *compilation.flags, *EXTRA_FLAGS]
            result = subprocess.run(
                command, cwd=compilation.directory, capture_output=True, text=True, check=False
            )
            if result.returncode != 0:
                print(f"FAIL {source}\n{result.stdout}{result.stderr}", flush=True)
                return False
        print(f"ok   {source}", flush=True)
    stamp.touch()
    return True


def forget_old_passes() -> None:
    for stamp in CACHE.iterdir():
        if stamp.stat().st_mtime < time.time() - CACHE_SECONDS:
            stamp.unlink(missing_ok=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a folder with compile_commands.json")
    parser.add_argument("paths", type=Path, nargs="*", default=[ROOT], help="check only these")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--record", action="store_true", help=f"write the passes to {RECORD}")
    args = parser.parse_args()

    compilations = read_compilations(args.build)
    wanted = [path.resolve() for path in args.paths]
    sources = [source for source in compilations if any(map(source.is_relative_to, wanted))]
    if not sources:
        parser.error(f"{args.build} compiles no file under {', '.join(map(str, wanted))}")
    version = output_of([TIDY, "--version"]).partition(b"Host CPU")[0]
    CACHE.mkdir(parents=True, exist_ok=True)

    recorded = set(RECORD.read_text().splitlines()) if RECORD.exists() else set()

    def pass_of(source: Path) -> str | None:
        own = compilations[source]
        key = fingerprint(source, own, version)
        line = f"{source.relative_to(ROOT)} {key}"
        return line if line in recorded or check(source, own, CACHE / key) else None

    with ThreadPoolExecutor(args.jobs) as pool:
        passes = sorted(filter(None, pool.map(pass_of, sources)))
    forget_old_passes()
    if args.record:
        RECORD.parent.mkdir(exist_ok=True)
        RECORD.write_text("".join(f"{line}\n" for line in passes))
    print(f"{len(passes)} of {len(sources)} files pass")
    return 0 if len(passes) == len(sources) else 1


if __name__ == "__main__":
    sys.exit(main())
