"""Redlock: a lock held on most of several servers, so that it outlasts the loss of one.

Give it one tenant on each of three or five pools. Tenants of one pool fail together.
"""

import time
from collections.abc import Callable

from lock import Lock
from redis import Redis, RedisError

CLOCK_DRIFT = 0.01


class Redlock:
    def __init__(self, servers: list[Redis], name: str, lease_ms: int) -> None:
        """Each client needs a timeout that is far shorter than the lease."""
        self.locks = [Lock(server, name, lease_ms) for server in servers]
        self.lease_ms = lease_ms

    def acquire(self) -> float | None:
        """The time.monotonic() until which the lock is ours, or None."""
        deadline = time.monotonic() + self.lease_ms / 1000 * (1 - CLOCK_DRIFT)
        votes = sum(succeeds(lock.acquire) for lock in self.locks)
        if votes > len(self.locks) // 2 and time.monotonic() < deadline:
            return deadline
        self.release()
        return None

    def release(self) -> None:
        # Everywhere: a server may have granted the lock although its reply was lost.
        for lock in self.locks:
            succeeds(lock.release)


def succeeds(action: Callable[[], bool]) -> bool:
    try:
        return action()
    except RedisError:
        return False
