#!/usr/bin/env python3
"""Fails on a link in the manual that leads nowhere, a page that the README lacks, or a lost test."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def prose(page: Path) -> str:
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


def links(page: Path) -> list[str]:
    found = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [link for link in found if "://" not in link]


def problems() -> Iterator[str]:
    manual = sorted(ROOT.glob("docs/*.md"))
    for page in [*ROOT.glob("*.md"), *ROOT.glob("examples/*.md"), *manual]:
        for link in links(page):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield f"{page.relative_to(ROOT)}: nothing is at {link}"
    listed = {ROOT / link for link in links(ROOT / "README.md")}
    yield from (f"README.md lacks {page.name}" for page in manual if page not in listed)
    code = "".join(file.read_text("utf-8") for file in ROOT.glob("crates/**/*.rs"))
    for test in re.findall(r"`(\w+_\w+)`", prose(ROOT / "docs/promises.md")):
        if f"fn {test}(" not in code:
            yield f"docs/promises.md: there is no test {test}"


if __name__ == "__main__":
    sys.exit("\n".join(problems()) or None)
