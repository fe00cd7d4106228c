import java.nio.charset.StandardCharsets;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;

/** The job of `route` in Kafka Streams. Arguments: BROKERS FROM GROUP PREFIX [NAME=VALUE...]. */
public final class StreamsRoute {
  private StreamsRoute() {}

  public static void main(String[] args) {
    Properties settings = new Properties();
    settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, args[0]);
    settings.put(StreamsConfig.APPLICATION_ID_CONFIG, args[2]);
    settings.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, 1000);
    settings.put(StreamsConfig.STATE_DIR_CONFIG, "state");
    for (int n = 4; n < args.length; n++) {
      settings.put(args[n].split("=")[0], args[n].split("=")[1]);
    }

    String prefix = args[3];
    StreamsBuilder builder = new StreamsBuilder();
    builder.stream(args[1], Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
        .to(
            (key, value, context) ->
                prefix + new String(context.headers().lastHeader("tenant").value(), StandardCharsets.UTF_8),
            Produced.with(Serdes.ByteArray(), Serdes.ByteArray()));
    new KafkaStreams(builder.build(), settings).start();
  }
}
