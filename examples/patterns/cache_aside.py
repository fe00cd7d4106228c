"""Cache-aside that shields a database from stampedes and from ids that do not exist."""

import json
import random
import time
from collections.abc import Callable
from dataclasses import dataclass

from bloom import BloomFilter
from lock import Lock
from redis import Redis


@dataclass
class Cache:
    redis: Redis
    load: Callable[[str], object]
    """Reads a row from the database: anything that JSON can hold, or None."""
    known_ids: BloomFilter
    """The application adds each id before it creates the row."""
    row_ttl_s: int = 600
    absence_ttl_s: int = 60
    longest_load_ms: int = 10_000

    def get(self, row_id: str) -> object:
        key = f"cache:{row_id}"
        while (cached := self.redis.get(key)) is None:
            if not self.known_ids.may_contain(row_id):
                return None
            # Single flight: one caller loads, and the others wait for its result.
            lock = Lock(self.redis, key, self.longest_load_ms)
            if not lock.acquire():
                time.sleep(0.02)
                continue
            try:
                if not self.redis.exists(key):
                    self._store(key, self.load(row_id))
            finally:
                lock.release()
        return json.loads(cached)

    def invalidate(self, row_id: str) -> None:
        """Call it after the database has committed a change."""
        self.redis.delete(f"cache:{row_id}")

    def _store(self, key: str, row: object) -> None:
        # None is cached too. The jitter keeps rows loaded together from expiring together.
        ttl_s = self.absence_ttl_s if row is None else self.row_ttl_s
        self.redis.set(key, json.dumps(row), ex=ttl_s + random.randint(0, ttl_s // 10))
