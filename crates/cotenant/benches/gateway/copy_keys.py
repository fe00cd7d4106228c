"""The usual way to copy a tenant's keys: SCAN, DUMP and RESTORE, each pipelined."""

import sys

import redis

source, target = (redis.Redis(port=int(port), protocol=2) for port in sys.argv[1:3])
cursor = 0
while True:
    cursor, keys = source.scan(cursor, match="tenant:tenant0:*", count=1000)
    reads = source.pipeline(transaction=False)
    for key in keys:
        reads.dump(key).pttl(key)
    replies = reads.execute()
    writes = target.pipeline(transaction=False)
    for key, payload, ttl in zip(keys, replies[::2], replies[1::2], strict=True):
        writes.restore(key, max(ttl, 0), payload, replace=True)
    writes.execute()
    if cursor == 0:
        break
