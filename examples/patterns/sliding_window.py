"""A rate limiter with a sliding window, on the server's clock."""

import secrets

from redis import Redis

ADMIT = """
local key, limit, window_ms, request = KEYS[1], tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3]
local time = redis.call('TIME')
local now_ms = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZREMRANGEBYSCORE', key, '-inf', now_ms - window_ms)
if redis.call('ZCARD', key) >= limit then return 0 end
redis.call('ZADD', key, now_ms, request)
redis.call('PEXPIRE', key, window_ms)
return 1
"""


def admit(redis: Redis, caller: str, limit: int, window_ms: int) -> bool:
    """Admits at most `limit` requests of a caller in any window. Refusals do not count."""
    request = secrets.token_hex(8)
    return bool(redis.eval(ADMIT, 1, f"rate:{caller}", limit, window_ms, request))
