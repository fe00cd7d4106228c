#!/usr/bin/env python3
"""Prints the licences of the crates in the binary, and fails on one that is not allowed."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

# Each asks for no more than its notice.
ALLOWED = {
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "ISC",
    "MIT",
    "Unicode-3.0",
    "Unlicense",
    "Zlib",
}
NOTICE = re.compile(r"licen[cs]e|copying|copyright|notice", re.IGNORECASE)
HEADER = """cotenant is built from the crates below, and from Rust's standard library, which is
under MIT OR Apache-2.0. Each text is given once, after the crates that have it.
Where there is a choice, as with zstd, cotenant takes the permissive licence."""

Package = dict[str, Any]


def is_allowed(expression: str) -> bool:
    """Reads an SPDX expression, or the older form with slashes.

    >>> [is_allowed(it) for it in ("MIT/GPL-3.0", "(MIT OR GPL-3.0) AND ISC")]
    [True, True]
    >>> [is_allowed(it) for it in ("", "MPL-2.0", "(MIT OR ISC) AND GPL-3.0")]
    [False, False, False]
    """
    while group := re.search(r"\(([^()]*)\)", expression):
        verdict = "MIT" if is_allowed(group[1]) else "refused"
        expression = expression.replace(group[0], verdict)
    return any(
        all(name.strip() in ALLOWED for name in choice.split(" AND "))
        for choice in re.split(" OR |/", expression)
    )


def run(*command: str) -> str:
    return subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)


def dependencies() -> list[Package]:
    host = run("rustc", "--print=host-tuple").strip()
    metadata = run(
        "cargo", "metadata", "--locked", "--format-version=1", "--filter-platform", host
    )
    tree = run("cargo", "tree", "--locked", "-pcotenant", "-enormal", "--prefix=none")
    used = {tuple(line.split()[:2]) for line in tree.splitlines()}
    packages = json.loads(metadata)["packages"]
    return [
        it
        for it in packages
        if it["source"] and (it["name"], f"v{it['version']}") in used
    ]


def texts_of(package: Package) -> list[str]:
    """Those in its folders too, which cover the C code that a crate bundles."""
    folder = Path(package["manifest_path"]).parent
    files = sorted(it for it in folder.rglob("*") if NOTICE.match(it.name))
    texts = [
        it.read_text("utf-8", "replace").strip()
        for it in files
        if it.is_file() and it.suffix != ".rs"
    ]
    authors = ", ".join(package["authors"]) or f"the authors of {package['name']}"
    return texts or [f"By {authors}, under {package['license']}; see the other copies."]


def main() -> None:
    holders: dict[str, list[str]] = {}
    refused = []
    for package in dependencies():
        name = f"{package['name']} {package['version']} ({package['license']})"
        if not is_allowed(package["license"] or ""):
            refused.append(name)
        for text in dict.fromkeys(texts_of(package)):
            holders.setdefault(text, []).append(name)
    if refused:
        sys.exit(f"error: not under an allowed licence: {', '.join(refused)}")
    print(HEADER)
    for text, names in holders.items():
        print("", "=" * 79, *names, "-" * 79, text, sep="\n")


if __name__ == "__main__":
    main()
