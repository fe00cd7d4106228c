import io.lettuce.core.KeyValue;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisFuture;
import io.lettuce.core.ScanIterator;
import io.lettuce.core.ScriptOutputType;
import io.lettuce.core.SetArgs;
import io.lettuce.core.TrackingArgs;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.api.push.PushMessage;
import io.lettuce.core.api.sync.RedisCommands;
import io.lettuce.core.codec.StringCodec;
import io.lettuce.core.pubsub.RedisPubSubAdapter;
import java.util.List;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** Lettuce over RESP3: asynchronous commands, client tracking and keyspace notifications. */
final class LettuceProgram {
    private LettuceProgram() {}

    public static void main(String[] args) {
        Pair.run(args, (url, tag) -> {
            RedisClient client = RedisClient.create(url);
            StatefulRedisConnection<String, String> connection = client.connect();
            commands(connection, tag);
            tracking(client, connection.sync(), tag);
            notifications(client, connection.sync(), tag);
        });
    }

    private static void commands(StatefulRedisConnection<String, String> connection, String tag)
            throws Exception {
        List<RedisFuture<Long>> counts =
                IntStream.range(0, 500).mapToObj(n -> connection.async().incr("visits")).toList();
        for (int n = 0; n < counts.size(); n++) {
            Pair.expect(counts.get(n).get(), n + 1L);
        }
        RedisCommands<String, String> redis = connection.sync();
        redis.multi();
        redis.set("owner", tag);
        redis.rpush("{owner}:" + tag, tag);
        Pair.expect(redis.exec().stream().toList(), List.of("OK", 1L));
        Pair.meet();
        Pair.expect(
                ScanIterator.scan(redis).stream().collect(Collectors.toSet()),
                Set.of("visits", "owner", "{owner}:" + tag));
        Pair.expect(redis.brpop(0, "{owner}:" + tag), KeyValue.just("{owner}:" + tag, tag));
        String script = "return redis.call('GET', 'owner')";
        Pair.expect(redis.eval(script, ScriptOutputType.VALUE, "{owner}x"), tag);
    }

    private static void tracking(RedisClient client, RedisCommands<String, String> writer, String tag)
            throws Exception {
        BlockingQueue<String> invalidated = new LinkedBlockingQueue<>();
        StatefulRedisConnection<String, String> reader = client.connect();
        reader.addListener((PushMessage push) ->
                invalidated.add(push.getContent(StringCodec.UTF8::decodeKey).toString()));
        reader.sync().clientTracking(TrackingArgs.Builder.enabled());
        reader.sync().mget("owner", "heir:" + tag);
        for (String key : List.of("heir:" + tag, "owner")) {
            Pair.meet();
            writer.set(key, tag);
            Pair.expectNext(invalidated, "[invalidate, [" + key + "]]");
        }
    }

    /** The way Spring Session learns that a session has ended. */
    private static void notifications(
            RedisClient client, RedisCommands<String, String> redis, String tag) throws Exception {
        BlockingQueue<String> heard = new LinkedBlockingQueue<>();
        var subscriber = client.connectPubSub();
        subscriber.addListener(new RedisPubSubAdapter<>() {
            @Override
            public void message(String pattern, String channel, String message) {
                heard.add(channel + " " + message);
            }
        });
        redis.configSet("notify-keyspace-events", "Ex");
        subscriber.sync().psubscribe("__keyevent@*__:expired");
        for (String session : List.of("first:" + tag, "second:" + tag)) {
            Pair.meet();
            redis.set(session, "", SetArgs.Builder.px(1));
            Pair.expectNext(heard, "__keyevent@0__:expired " + session);
        }
    }
}
