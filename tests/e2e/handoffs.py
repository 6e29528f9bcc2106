"""What the tests of handoffs share."""

import re

HEADINGS = [
    "Goal",
    "Constraints & Preferences",
    "Progress (Done)",
    "In Progress",
    "Blocked",
    "Key Decisions",
    "Next Steps",
    "Critical Context",
    "Relevant Files",
]
NOTHING = "There is nothing to summarise yet."


def assert_is_handoff(text: str) -> None:
    assert text.startswith("## Goal\n")
    assert re.findall(r"## (.*)", text) == HEADINGS
    assert all(re.match(r"## | *- \S|$", line) for line in text.splitlines())


def listed_files(handoff: str) -> set[str]:
    lines = handoff.partition("## Relevant Files\n")[2].splitlines()
    return {line.removeprefix("- ") for line in lines} - {"None", "…"}
