"""Counting with bitmaps (exact, for dense ids), HyperLogLog (about 1% off) and GEO."""

from redis import Redis


def mark_active(redis: Redis, day: str, user: int) -> None:
    redis.setbit(f"active:{day}", user, 1)


def count_active_every_day(redis: Redis, days: list[str]) -> int:
    transaction = redis.pipeline()
    transaction.bitop("AND", "active:scratch", *(f"active:{day}" for day in days))
    transaction.bitcount("active:scratch")
    transaction.delete("active:scratch")
    return int(transaction.execute()[1])


def record_visitors(redis: Redis, day: str, visitors: list[str]) -> None:
    redis.pfadd(f"visitors:{day}", *visitors)


def estimate_visitors(redis: Redis, days: list[str]) -> int:
    """Someone who came on several of the days counts once."""
    return redis.pfcount(*(f"visitors:{day}" for day in days))


def place_shop(redis: Redis, shop: str, longitude: float, latitude: float) -> None:
    redis.geoadd("shops", (longitude, latitude, shop))


def count_shops_near(redis: Redis, longitude: float, latitude: float, km: float) -> int:
    return len(
        redis.geosearch(
            "shops", longitude=longitude, latitude=latitude, radius=km, unit="km"
        )
    )
