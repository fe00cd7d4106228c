import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.net.HttpURLConnection;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * The usual consumer: poll, group by tenant, call each handler, retry until it succeeds.
 * Arguments: BROKERS TOPIC HEALTHY_URL NOISY_URL.
 */
public final class PlainLoop {
  private static final ObjectMapper JSON = new ObjectMapper();

  private PlainLoop() {}

  public static void main(String[] args) throws Exception {
    Map<String, Object> settings =
        Map.of("bootstrap.servers", args[0], "group.id", args[1], "auto.offset.reset", "earliest");
    try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
      consumer.subscribe(List.of(args[1]));
      while (true) {
        Map<String, List<Object>> batches = new LinkedHashMap<>();
        for (var record : consumer.poll(Duration.ofSeconds(1))) {
          String tenant = new String(record.headers().lastHeader("tenant").value(), StandardCharsets.UTF_8);
          batches
              .computeIfAbsent(tenant, name -> new ArrayList<>())
              .add(Map.of("offset", record.offset(), "key", record.key(), "value", record.value(), "headers", List.of()));
        }
        for (var batch : batches.entrySet()) {
          var call = Map.of("tenant", batch.getKey(), "topic", args[1], "attempt", 1, "records", batch.getValue());
          while (!post(batch.getKey().equals("noisy") ? args[3] : args[2], JSON.writeValueAsBytes(call))) {
            Thread.sleep(100);
          }
        }
      }
    }
  }

  private static boolean post(String url, byte[] body) {
    try {
      var connection = (HttpURLConnection) URI.create(url).toURL().openConnection();
      connection.setReadTimeout(30_000);
      connection.setDoOutput(true);
      connection.getOutputStream().write(body);
      connection.getInputStream().close();
      return true;
    } catch (IOException error) {
      return false;
    }
  }
}
