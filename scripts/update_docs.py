#!/usr/bin/env python3
"""Rewrite the parts of the manual that the program prints: its own flags, and other servers'."""

import argparse
import difflib
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# A page is written by hand down to this line, and generated below it.
MARKER = "<!-- scripts/update_docs.py writes the rest of this page. -->\n"
# The headings under which --help lists what belongs to no group.
UNGROUPED = ("Positionals", "Options")

# An entry of --help. Its description follows a gap, or has a line to itself.
ENTRY = re.compile(r"^  (\S.*?)(?: {2,}|\n {3,})(\S.*)$", re.MULTILINE)
GROUP = re.compile(r"^(\S.*):\n((?:  .*\n)+)", re.MULTILINE)


@dataclass(frozen=True)
class Flag:
    group: str
    spelling: str
    default: str
    meaning: str


@dataclass
class Command:
    name: str
    summary: str
    arguments: str
    flags: list[Flag]


def output_of(program: Path, *words: str) -> str:
    return subprocess.run([program, *words], check=True, capture_output=True, text=True).stdout


def read_flag(group: str, syntax: str, description: str) -> Flag:
    """`syntax` is as CLI11 prints it, such as `-p,--prefill INT=512` or `--device WORD:{a,b}=a`."""
    syntax, _, default = re.sub(r"\{false\}| REQUIRED", "", syntax).partition("=")
    names, _, value = syntax.partition(" ")
    meaning, _, described_default = description.partition(" [default: ")
    if choices := re.fullmatch(r"WORD:\{(.*)\}", value):
        value = "WORD"
        meaning += f". One of `{choices[1].replace(',', ', ')}`"
    spelling = f"{names.replace(',', ', ')} {value}" if names.startswith("-") else names
    default = f"`{default}`" if default else described_default.removesuffix("]")
    return Flag(group, f"`{spelling.strip()}`", default, meaning)


def read_commands(program: Path, *path: str) -> Iterator[Command]:
    text = output_of(program, *path, "--help")
    groups = {heading: ENTRY.findall(body) for heading, body in GROUP.findall(text)}
    subcommands = groups.pop("Subcommands", [])
    groups.pop("Environment", None)
    flags = [
        read_flag("" if heading in UNGROUPED else heading, syntax, description)
        for heading, entries in groups.items()
        for syntax, description in entries
        if "--help" not in syntax
    ]
    if flags:
        summary, usage = text.splitlines()[:2]
        yield Command(" ".join(path), summary, usage.removeprefix("Usage: "), flags)
    for name, _ in subcommands:
        yield from read_commands(program, *path, name)


def table(flags: Iterable[Flag]) -> str:
    def cell(text: str) -> str:
        # Outside code, Markdown would join a flag's hyphens or take a star for emphasis.
        text = re.sub(r"(?<![`\w-])(--[a-z][a-z-]*|\*)(?![^`]*`$)", r"`\1`", text)
        return text.replace("|", r"\|")

    rows = [(flag.spelling, flag.default, flag.meaning) for flag in flags]
    lines = ["| " + " | ".join(map(cell, row)) + " |" for row in rows]
    return "\n".join(["| Flag | Default | Meaning |", "|---|---|---|", *lines])


def flag_reference(program: Path) -> str:
    """A section for each command, and then one for each group of flags that several share."""
    commands = list(read_commands(program))
    takers: dict[Flag, list[str]] = defaultdict(list)
    for command in commands:
        for flag in command.flags:
            takers[flag].append(command.name)

    def is_shared(flag: Flag) -> bool:
        return len(takers[flag]) > (1 if flag.group else len(commands) // 2)

    paragraphs = []
    for command in commands:
        paragraphs += [
            f"## tacit {command.name}".strip(),
            f"`{command.arguments}`: {command.summary}.",
        ]
        own = [flag for flag in command.flags if not is_shared(flag)]
        for group in dict.fromkeys(flag.group for flag in own):
            paragraphs += [f"### {group}"] if group else []
            paragraphs.append(table(flag for flag in own if flag.group == group))

    shared: dict[str, dict[str, list[Flag]]] = defaultdict(lambda: defaultdict(list))
    for flag in filter(is_shared, takers):
        names = ", ".join(f"`{name}`" for name in takers[flag])
        shared[flag.group or "Naming the model"][names].append(flag)
    for group, tables in shared.items():
        paragraphs.append(f"## {group}")
        for names, flags in tables.items():
            paragraphs += [f"For {names}:", table(flags)]
    return "\n\n".join(paragraphs) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, nargs="?", default=ROOT / "build" / "tacit")
    parser.add_argument("--check", action="store_true", help="print the changes, and make none")
    arguments = parser.parse_args()
    program = arguments.program.resolve()
    generated = {
        "docs/flags.md": flag_reference(program),
        "docs/moving.md": output_of(program, "--foreign-flags"),
    }

    is_stale = False
    for name, text in generated.items():
        page = ROOT / name
        old = page.read_text(encoding="utf-8")
        new = f"{old[: old.index(MARKER)]}{MARKER}\n{text}"
        if not arguments.check:
            page.write_text(new, encoding="utf-8")
        elif new != old:
            is_stale = True
            print(
                "\n".join(difflib.unified_diff(old.split("\n"), new.split("\n"), name, name, n=0))
            )
    return 1 if is_stale else 0


if __name__ == "__main__":
    sys.exit(main())
