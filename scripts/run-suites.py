#!/usr/bin/env python3
"""Runs what `cargo test --workspace` would, two suites at a time, since most of them wait for servers.

The tests that measure time go first, with no other suite beside them.
"""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile

# By suite, the starts of those tests' names. An empty one is the whole suite.
TIMED = {
    "gateway/gateway": ["fairness::", "rates::", "failover::"],
    "gateway/policy": [""],
    "gateway/quotas": [""],
    "cotenant/soak": [""],
}
LONGEST = [
    "gateway/gateway",
    "cotenant/kafka",
    "cotenant/keys",
    "insight/doctor",
    "cotenant/clients",
    "cotenant/moving",
    "cotenant/gateway",
    "jobs/jobs",
]


@dataclass(frozen=True)
class Suite:
    name: str
    folder: Path
    command: list[str]

    def given(self, arguments: list[str]) -> "Suite":
        return replace(self, command=[*self.command, *arguments])


def built_suites() -> list[Suite]:
    build = "cargo test --workspace --locked --no-run --message-format json-render-diagnostics"
    suites = []
    for line in subprocess.check_output(build.split(), text=True).splitlines():
        artifact = json.loads(line)
        if artifact.get("executable") and artifact["profile"]["test"]:
            folder = Path(artifact["manifest_path"]).parent
            target = artifact["target"]
            name = target["name"] if target["kind"] == ["test"] else "unit"
            suites.append(
                Suite(f"{folder.name}/{name}", folder, [artifact["executable"]])
            )
    return suites


def passes(suite: Suite) -> bool:
    start = time.monotonic()
    # A pipe would stay open for as long as any server that a failed test leaves behind.
    with TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        status = subprocess.call(
            suite.command, cwd=suite.folder, stdout=output, stderr=output
        )
        output.seek(0)
        print(
            f"=== {suite.name}, {time.monotonic() - start:.0f} s\n{output.read()}",
            flush=True,
        )
    return status == 0


def main() -> list[str]:
    suites = built_suites()
    suites.sort(
        key=lambda it: LONGEST.index(it.name) if it.name in LONGEST else len(LONGEST)
    )
    alone = [it.given(TIMED[it.name]) for it in suites if it.name in TIMED]
    others = [
        it.given([f"--skip={start}" for start in TIMED.get(it.name, [])])
        for it in suites
        if TIMED.get(it.name) != [""]
    ]
    results = [passes(suite) for suite in alone]
    with ThreadPoolExecutor(2) as lanes:
        results.extend(lanes.map(passes, others))
    return [
        suite.name
        for suite, passed in zip(alone + others, results, strict=True)
        if not passed
    ]


if __name__ == "__main__":
    failed = main()
    sys.exit(f"These suites failed: {', '.join(failed)}" if failed else None)
