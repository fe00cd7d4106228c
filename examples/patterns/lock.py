"""A lock that expires, and that only its holder can release."""

import secrets

from redis import Redis

# A plain DEL would free the next holder's lock if ours has expired meanwhile.
RELEASE = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('DEL', KEYS[1])
"""


class Lock:
    """One contender for the lock called `name`."""

    def __init__(self, redis: Redis, name: str, lease_ms: int) -> None:
        self.redis, self.key, self.lease_ms = redis, f"lock:{name}", lease_ms
        self.token = secrets.token_hex(16)

    def acquire(self) -> bool:
        return bool(self.redis.set(self.key, self.token, nx=True, px=self.lease_ms))

    def release(self) -> bool:
        """False if the lease had run out."""
        return bool(self.redis.eval(RELEASE, 1, self.key, self.token))
