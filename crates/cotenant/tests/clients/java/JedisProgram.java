import java.net.URI;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import redis.clients.jedis.AbstractPipeline;
import redis.clients.jedis.AbstractTransaction;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.JedisPubSub;
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.StreamEntryID;
import redis.clients.jedis.params.XReadParams;

/** Jedis's pooled client: pipelines, transactions, scans, scripts, streams and pub/sub. */
final class JedisProgram {
    private JedisProgram() {}

    public static void main(String[] args) {
        Pair.run(args, (url, tag) -> {
            RedisClient redis = connect(URI.create(url));
            write(redis, tag);
            Pair.meet();
            read(redis, tag);
            publish(redis, tag);
        });
    }

    private static RedisClient connect(URI url) {
        var config = DefaultJedisClientConfig.builder(url).timeoutMillis(Pair.PATIENCE_SECONDS * 1000);
        return RedisClient.builder()
                .hostAndPort(url.getHost(), url.getPort())
                .clientConfig(config.build())
                .build();
    }

    private static void write(RedisClient redis, String tag) {
        try (AbstractPipeline pipeline = redis.pipelined()) {
            pipeline.set("owner", tag);
            pipeline.set("owner:" + tag, "");
            pipeline.rpush("inbox", tag);
            pipeline.xadd("log", new StreamEntryID(1, 1), Map.of("by", tag));
        }
        try (AbstractTransaction transaction = redis.transaction(false)) {
            transaction.watch("visits");
            transaction.multi();
            transaction.incr("visits");
            Pair.expect(transaction.exec(), List.of(1L));
        }
    }

    private static void read(RedisClient redis, String tag) {
        Pair.expect(redis.mget("owner", "visits"), List.of(tag, "1"));
        Pair.expect(
                redis.scanIteration(2, "owner*").collect(new HashSet<>()),
                Set.of("owner", "owner:" + tag));
        Pair.expect(redis.blpop(0, "{inbox}empty", "inbox"), List.of("inbox", tag));
        String sha = redis.scriptLoad("return {KEYS[1], redis.call('GET', KEYS[1]:sub(2, 6))}");
        Pair.expect(redis.evalsha(sha, 1, "{owner}x"), List.of("{owner}x", tag));
        var stream = redis.xread(new XReadParams(), Map.of("log", new StreamEntryID())).get(0);
        Pair.expect(stream.getKey(), "log");
        Pair.expect(stream.getValue().get(0).getFields(), Map.of("by", tag));
    }

    private static void publish(RedisClient redis, String tag) throws Exception {
        BlockingQueue<String> heard = new LinkedBlockingQueue<>();
        JedisPubSub listener = new JedisPubSub() {
            @Override
            public void onPSubscribe(String pattern, int count) {
                heard.add(pattern);
            }

            @Override
            public void onPMessage(String pattern, String channel, String message) {
                heard.add(channel + " " + message);
            }
        };
        new Thread(() -> redis.psubscribe(listener, "*")).start();
        Pair.expectNext(heard, "*");
        for (String channel : List.of("news", "weather")) {
            Pair.meet();
            Pair.expect(redis.publish(channel, tag), 1L);
            Pair.expectNext(heard, channel + " " + tag);
        }
    }
}
