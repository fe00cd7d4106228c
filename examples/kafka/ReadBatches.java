import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Reads what `cotenant kafka batch` writes, with nothing but kafka-clients.
 *
 * <p>java -cp 'libs/*' ReadBatches.java BROKERS TOPIC GROUP
 */
public final class ReadBatches {
  record Header(String name, byte[] value) {}

  /** A record as it was in the source topic. A null value is a tombstone. */
  record Original(
      int partition, long offset, long timestampMs, byte[] key, byte[] value, List<Header> headers) {}

  record Batch(String tenant, List<Original> records) {}

  private ReadBatches() {}

  public static void main(String[] args) {
    Map<String, Object> settings =
        Map.of(
            "bootstrap.servers", args[0],
            "group.id", args[2],
            "auto.offset.reset", "earliest",
            "isolation.level", "read_committed");
    try (var consumer =
        new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
      consumer.subscribe(List.of(args[1]));
      while (true) {
        for (ConsumerRecord<byte[], byte[]> envelope : consumer.poll(Duration.ofSeconds(1))) {
          Batch batch = decode(ByteBuffer.wrap(envelope.value()));
          long bytes =
              batch.records().stream().mapToLong(r -> r.value() == null ? 0 : r.value().length).sum();
          System.out.printf("%s: %d records, %d bytes%n", batch.tenant(), batch.records().size(), bytes);
        }
      }
    }
  }

  static Batch decode(ByteBuffer in) {
    if (!text(take(in, 3)).equals("CTB") || in.get() != 1) {
      throw new IllegalArgumentException("not a cotenant batch of format 1");
    }
    String tenant = text(take(in, in.get()));
    List<Original> records = new ArrayList<>();
    for (int left = in.getInt(); left > 0; left--) {
      int partition = in.getInt();
      long offset = in.getLong();
      long timestampMs = in.getLong();
      ByteBuffer body = ByteBuffer.wrap(take(in, in.getInt()));
      byte[] key = field(body);
      byte[] value = field(body);
      List<Header> headers = new ArrayList<>();
      for (int count = varint(body); count > 0; count--) {
        headers.add(new Header(text(field(body)), field(body)));
      }
      records.add(new Original(partition, offset, timestampMs, key, value, headers));
    }
    return new Batch(tenant, records);
  }

  private static byte[] field(ByteBuffer in) {
    int length = varint(in);
    return length < 0 ? null : take(in, length);
  }

  /** Zigzag, seven bits to a byte, lowest first. */
  private static int varint(ByteBuffer in) {
    int bits = 0;
    for (int shift = 0; ; shift += 7) {
      byte next = in.get();
      bits |= (next & 0x7f) << shift;
      if (next >= 0) {
        return (bits >>> 1) ^ -(bits & 1);
      }
    }
  }

  private static byte[] take(ByteBuffer in, int length) {
    byte[] bytes = new byte[length];
    in.get(bytes);
    return bytes;
  }

  private static String text(byte[] bytes) {
    return new String(bytes, StandardCharsets.UTF_8);
  }
}
