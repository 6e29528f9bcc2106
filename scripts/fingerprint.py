"""Print a hash of the checkout's files that some build targets and paths depend on.

A target depends on the sources that Ninja lists for it, on all that those include, and on the
CMakeLists.txt of each folder above them. Nothing need have been compiled.
"""

import argparse
import hashlib
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RECORDS = ".ci/passed"  # which hold these hashes
INCLUDE = re.compile(rb'^\s*#\s*include\s*["<](.+?)[">]', re.MULTILINE)
COMPILED = {".cpp", ".cu", ".cuh", ".cxx", ".h", ".inc"}


def lines_of(*command: str | Path) -> list[str]:
    return subprocess.check_output(command, cwd=ROOT, text=True).splitlines()


def files_under(paths: list[str]) -> set[Path]:
    listing = ["git", "-c", "core.quotePath=false", "ls-files", "-co", "--exclude-standard", "--"]
    files = (ROOT / name for name in lines_of(*listing, *paths, f":!{RECORDS}"))
    return {file for file in files if file.is_file()}


def sources_of(targets: list[str], build: Path) -> set[Path]:
    names = lines_of("ninja", "-C", build, "-t", "inputs", *targets) if targets else []
    files = ((build / name).resolve() for name in names)
    return {file for file in files if file.suffix in COMPILED and file.is_file()}


def with_includes(files: Iterable[Path], checkout: set[Path]) -> set[Path]:
    """An include stands for every file whose path ends in it, whatever the flags and macros."""
    by_name = defaultdict(list)
    for file in checkout:
        by_name[file.name].append(file)
    found = set(files)
    unread = [file for file in found if file.suffix in COMPILED]
    while unread:
        for name in map(bytes.decode, INCLUDE.findall(unread.pop().read_bytes())):
            matches = {file for file in by_name[Path(name).name] if file.match(name)}
            unread += matches - found
            found |= matches
    return found


def dependencies(inputs: list[str], build: Path) -> list[Path]:
    paths = [name for name in inputs if (ROOT / name).exists()]
    targets = [name for name in inputs if name not in paths]
    checkout = files_under(["."])
    named = files_under(paths) if paths else set()
    files = with_includes(named | sources_of(targets, build), checkout) & checkout
    recipes = {folder / "CMakeLists.txt" for file in files for folder in file.parents}
    return sorted(files | (recipes & checkout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+", help="paths in the checkout, and targets of build/")
    parser.add_argument("--list", action="store_true", help="print the files instead")
    args = parser.parse_args()

    digest = hashlib.sha256()
    for file in dependencies(args.inputs, ROOT / "build"):
        name = file.relative_to(ROOT)
        digest.update(bytes(name) + b"\0" + hashlib.sha256(file.read_bytes()).digest())
        if args.list:
            print(name)
    if not args.list:
        print(digest.hexdigest()[:32])


if __name__ == "__main__":
    main()
