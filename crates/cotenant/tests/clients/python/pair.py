"""This program's side of ../pair.rs."""

import sys

URL, TAG = sys.argv[1:]


def meet() -> None:
    """Waits until the other tenant's copy is here too."""
    print("meet", flush=True)
    input()


def expect(actual: object, expected: object) -> None:
    if actual != expected:
        raise AssertionError(f"{TAG}: expected {expected!r}, got {actual!r}")
