"""Fail if the JUnit reports of CTest or pytest show a skipped test that ought to have run."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

# What no installed package can supply. Each is sought in a test's name, followed by its reason.
EXPECTED = [
    r"^Cuda/",  # there is no card, or the emulator leaves out this variant
    r"libnccl\.so",
    r"network namespaces are not available",
    r"cannot make a sparse file",
]


def skips(report: Path) -> Iterator[str]:
    for case in ElementTree.parse(report).iter("testcase"):
        if (skipped := case.find("skipped")) is None or skipped.get("type") == "pytest.xfail":
            continue
        # CTest gives the test's whole output, in which GoogleTest gives the reason.
        output = re.search(r": Skipped\n(.*)", case.findtext("system-out", ""))
        yield f"{case.get('name')}: {output[1] if output else skipped.text}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", type=Path, nargs="+")
    unexpected = [
        skip
        for report in parser.parse_args().reports
        for skip in skips(report)
        if not any(re.search(pattern, skip) for pattern in EXPECTED)
    ]
    for skip in unexpected:
        print(f"unexpected skip: {skip}")
    return 1 if unexpected else 0


if __name__ == "__main__":
    sys.exit(main())
