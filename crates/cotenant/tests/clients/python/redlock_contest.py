"""Takes one URL for each pool, and prints who gets the Redlock as two contenders take turns."""

import sys

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from redlock import Redlock

once = Retry(NoBackoff(), 0)
servers = [Redis.from_url(url, socket_timeout=60, retry=once) for url in sys.argv[1:]]
first, second = (Redlock(servers, "payroll", 3_600_000) for _ in range(2))

turns = [first.acquire(), second.acquire()]
first.release()
turns.append(second.acquire())
second.release()
print(*("refused" if deadline is None else "granted" for deadline in turns))
