"""A Bloom filter in a bitmap, which needs no server module."""

import hashlib
import math

from redis import Redis


class BloomFilter:
    def __init__(self, redis: Redis, key: str, capacity: int, error: float) -> None:
        """Up to `capacity` items, a share `error` of absent ones seem present."""
        self.redis, self.key = redis, key
        self.bits = math.ceil(-capacity * math.log(error) / math.log(2) ** 2)
        self.hashes = math.ceil(-math.log2(error))

    def add(self, item: str) -> None:
        pipeline = self.redis.pipeline(transaction=False)
        for position in self._positions(item):
            pipeline.setbit(self.key, position, 1)
        pipeline.execute()

    def may_contain(self, item: str) -> bool:
        pipeline = self.redis.pipeline(transaction=False)
        for position in self._positions(item):
            pipeline.getbit(self.key, position)
        return all(pipeline.execute())

    def _positions(self, item: str) -> list[int]:
        digest = hashlib.shake_128(item.encode()).digest(8 * self.hashes)
        words = (digest[start : start + 8] for start in range(0, len(digest), 8))
        return [int.from_bytes(word, "big") % self.bits for word in words]
