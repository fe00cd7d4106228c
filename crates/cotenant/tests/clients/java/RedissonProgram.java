import java.net.URI;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.redisson.Redisson;
import org.redisson.api.RFuture;
import org.redisson.api.RLock;
import org.redisson.api.RMapCache;
import org.redisson.api.RedissonClient;
import org.redisson.api.map.event.EntryExpiredListener;
import org.redisson.client.codec.StringCodec;
import org.redisson.config.Config;

/** Redisson, whose objects are Lua scripts that publish to channels named after their keys. */
final class RedissonProgram {
    private static final long LEASE_MS = 12_000;
    private static final long OTHER_THREAD = -1;

    private RedissonProgram() {}

    public static void main(String[] args) {
        Pair.run(args, (url, tag) -> {
            RedissonClient redisson = connect(URI.create(url));
            RLock lock = redisson.getLock("ledger");
            Pair.expect(lock.tryLock(), true);
            // Both tenants now hold a lock of the same name.
            Pair.meet();
            expiringMap(redisson, tag);
            awaitRenewal(lock);
            handOver(lock);
        });
    }

    private static RedissonClient connect(URI url) {
        String[] login = url.getUserInfo().split(":", 2);
        Config config = new Config()
                .setUsername(login[0])
                .setPassword(login[1])
                .setCodec(StringCodec.INSTANCE)
                .setLockWatchdogTimeout(LEASE_MS)
                .setMinCleanUpDelay(1)
                .setMaxCleanUpDelay(1);
        config.useSingleServer()
                .setAddress("redis://" + url.getHost() + ":" + url.getPort())
                .setTimeout(Pair.PATIENCE_SECONDS * 1000);
        return Redisson.create(config);
    }

    private static void expiringMap(RedissonClient redisson, String tag) throws Exception {
        BlockingQueue<String> expired = new LinkedBlockingQueue<>();
        RMapCache<String, String> sessions = redisson.getMapCache("sessions");
        EntryExpiredListener<String, String> listener =
                event -> expired.add(event.getKey() + " " + event.getValue());
        sessions.addListener(listener);
        sessions.put("lasting", tag, 1, TimeUnit.HOURS);
        Pair.meet();
        sessions.put("brief", tag, 50, TimeUnit.MILLISECONDS);
        Pair.expectNext(expired, "brief " + tag);
        Pair.meet();
        Pair.expect(sessions.readAllMap(), Map.of("lasting", tag));
        Pair.expect(expired.poll(), null);
    }

    /** Only a renewal makes the time that is left grow. */
    private static void awaitRenewal(RLock lock) throws Exception {
        long[] left = {lock.remainTimeToLive()};
        Pair.eventually("the lease is renewed", () -> {
            long before = left[0];
            left[0] = lock.remainTimeToLive();
            return left[0] > before;
        });
        Pair.expect(lock.isHeldByCurrentThread(), true);
    }

    private static void handOver(RLock lock) throws Exception {
        Pair.expect(lock.tryLockAsync(OTHER_THREAD).get(), false);
        RFuture<Void> waiter = lock.lockAsync(OTHER_THREAD);
        Pair.meet();
        lock.unlock();
        waiter.get(Pair.PATIENCE_SECONDS, TimeUnit.SECONDS);
        Pair.expect(lock.isHeldByThread(OTHER_THREAD), true);
    }
}
