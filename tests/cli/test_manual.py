"""The manual against the program, and against itself."""

import re
import shlex
import subprocess
import sys

import pytest
from test_command_line import ROOT, TACIT, run

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("tests/*/README.md")])
CODE_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link within the repository."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def examples(command):
    """The words after `tacit COMMAND` in each line of a code block that runs it."""
    blocks = "\n".join(
        block for page in PAGES for block in CODE_BLOCK.findall(page.read_text(encoding="utf-8"))
    )
    lines = re.findall(rf"^(?:\$ )?tacit {command} (.+)", blocks.replace("\\\n", ""), re.MULTILINE)
    return list(dict.fromkeys(lines))


def test_the_generated_parts_are_current():
    script = ROOT / "scripts" / "update_docs.py"
    result = subprocess.run(
        [sys.executable, script, TACIT, "--check"], capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 0, f"run scripts/update_docs.py\n{result.stdout}{result.stderr}"


def test_the_reference_has_every_flag_of_the_manual_page():
    flag = re.compile(r"--[a-z][a-z0-9-]+")
    in_manual_page = set(flag.findall(run("--man").stdout.replace("\\-", "-")))
    assert len(in_manual_page) > 50
    assert in_manual_page <= set(flag.findall(prose(ROOT / "docs" / "flags.md")))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), target


def test_the_readme_links_to_every_page():
    assert set(ROOT.glob("docs/*.md")) <= {target for target, _ in links(ROOT / "README.md")}


@pytest.mark.parametrize("line", examples("serve"))
def test_the_examples_of_serve_parse(line):
    words = [word for word in shlex.split(line, comments=True) if word != "--dry-run"]
    result = run("serve", *words, "--dry-run")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("line", examples("plan"))
def test_the_examples_of_plan_fit(line, monkeypatch):
    monkeypatch.chdir(ROOT)
    result = run("plan", *shlex.split(line, comments=True))
    assert result.returncode == 0, result.stderr
