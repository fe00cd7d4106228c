"""Tests of examples/patterns, apart from Redlock."""

import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import counting
from bloom import BloomFilter
from cache_aside import Cache
from lock import Lock
from pair import TAG, URL, expect, meet
from redis import Redis
from sliding_window import admit

HOUR_MS = 3_600_000
redis = Redis.from_url(URL, socket_timeout=120)


def at_once(count: int, action: Callable[[], object]) -> list[object]:
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(lambda _: action(), range(count)))


def cache_loads_each_row_once() -> None:
    rows, loads = {"present": TAG}, Counter[str]()

    def load(row_id: str) -> object:
        loads[row_id] += 1
        time.sleep(0.1)
        return rows.get(row_id)

    cache = Cache(redis, load, BloomFilter(redis, "ids", 100, 0.001))
    cache.longest_load_ms = cache.absence_ttl_s = HOUR_MS
    cache.known_ids.add("present")
    cache.known_ids.add("deleted")
    expect(at_once(16, lambda: cache.get("present")), [TAG] * 16)
    expect(at_once(16, lambda: cache.get("deleted")), [None] * 16)
    expect(cache.get("invented"), None)
    expect(loads, {"present": 1, "deleted": 1})
    rows["present"] = "changed"
    meet()
    expect(cache.get("present"), TAG)
    cache.invalidate("present")
    expect(cache.get("present"), "changed")


def bloom_filter_keeps_to_its_error_rate() -> None:
    bloom = BloomFilter(redis, "filter", 200, 0.02)
    members = [f"{TAG}{number}" for number in range(200)]
    for member in members:
        bloom.add(member)
    meet()
    expect(all(map(bloom.may_contain, members)), True)
    mistakes = sum(bloom.may_contain(f"absent{number}") for number in range(500))
    expect(mistakes <= 20, True)


def lock_is_released_only_by_its_holder() -> None:
    late, holder = Lock(redis, "report", 1), Lock(redis, "report", HOUR_MS)
    expect(late.acquire(), True)
    time.sleep(0.01)
    expect(holder.acquire(), True)
    meet()
    expect([late.release(), late.acquire()], [False, False])
    expect([holder.release(), late.acquire()], [True, True])


def limiter_admits_its_limit_in_a_window() -> None:
    expect(at_once(20, lambda: admit(redis, "alice", 7, HOUR_MS)).count(True), 7)
    expect(admit(redis, "bob", 7, HOUR_MS), True)
    time.sleep(0.01)
    # Alice's requests lie outside a window this short.
    expect(admit(redis, "alice", 7, 5), True)


def counts_are_right() -> None:
    for day, users in {"mon": [1, 2, 900], "tue": [2, 3, 900]}.items():
        for user in users:
            counting.mark_active(redis, day, user)
    for day, ids in {"mon": range(3000), "tue": range(2000, 5000)}.items():
        counting.record_visitors(redis, day, [f"{TAG}{number}" for number in ids])
    counting.place_shop(redis, f"{TAG} of Paris", 2.35, 48.86)
    counting.place_shop(redis, f"{TAG} of Versailles", 2.13, 48.80)
    meet()
    expect(counting.count_active_every_day(redis, ["mon", "tue"]), 2)
    expect(abs(counting.estimate_visitors(redis, ["mon", "tue"]) - 5000) < 150, True)
    near = [counting.count_shops_near(redis, 2.29, 48.86, km) for km in (1, 10, 30)]
    expect(near, [0, 1, 2])


cache_loads_each_row_once()
bloom_filter_keeps_to_its_error_rate()
lock_is_released_only_by_its_holder()
limiter_admits_its_limit_in_a_window()
counts_are_right()
print("passed")
