import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Kafka's own client, as a witness that shares no code with ours. */
public final class JavaClient {
  private JavaClient() {}

  public static void main(String[] args) throws Exception {
    switch (args[1]) {
      case "write" -> write(args[0], args[2]);
      case "print" -> print(args[0], List.of(args).subList(2, args.length));
      case "join" -> join(args[0], args[2]);
      default -> throw new IllegalArgumentException(args[1]);
    }
  }

  /** Odd records in every codec, with every other transaction aborted. */
  private static void write(String brokers, String topic) {
    Random random = new Random(1);
    for (String codec : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
      Map<String, Object> settings =
          Map.of("bootstrap.servers", brokers, "compression.type", codec, "transactional.id", topic + codec);
      try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
        producer.initTransactions();
        for (int round = 0; round < 3; round++) {
          producer.beginTransaction();
          for (int n = 0; n < 60; n++) {
            byte[] key = bytes(new Random(n % 20), n % 20);
            byte[] value = n % 7 == 0 ? null : bytes(random, n % 5 * n * 30);
            long time = System.currentTimeMillis() - random.nextInt(1_000_000);
            ProducerRecord<byte[], byte[]> record = new ProducerRecord<>(topic, null, time, key, value);
            record.headers().add("trace", bytes(random, 3)).add("tenant", new byte[] {'a'});
            record.headers().add("trace", null).add("", new byte[0]);
            producer.send(record);
          }
          producer.flush();
          if (round == 1) {
            producer.abortTransaction();
          } else {
            producer.commitTransaction();
          }
        }
      }
    }
  }

  /** One line for each topic, with all of its committed records by partition. */
  private static void print(String brokers, List<String> topics) {
    for (String topic : topics) {
      try (var consumer = consumer(brokers, Map.of("isolation.level", "read_committed"))) {
        List<TopicPartition> partitions =
            consumer.partitionsFor(topic).stream().map(p -> new TopicPartition(topic, p.partition())).toList();
        consumer.assign(partitions);
        var ends = consumer.endOffsets(partitions);
        Map<Integer, List<String>> lines = new TreeMap<>();
        while (partitions.stream().anyMatch(p -> consumer.position(p) < ends.get(p))) {
          for (var record : consumer.poll(Duration.ofMillis(100))) {
            lines.computeIfAbsent(record.partition(), p -> new ArrayList<>()).add(describe(record));
          }
        }
        System.out.println(lines);
      }
    }
  }

  /** Joins the group that has the topic's name, and prints `KEY VALUE` for each record it gets. */
  private static void join(String brokers, String topic) {
    try (var consumer = consumer(brokers, Map.of("group.id", topic, "enable.auto.commit", "false"))) {
      consumer.subscribe(List.of(topic));
      while (true) {
        for (var record : consumer.poll(Duration.ofMillis(100))) {
          System.out.println(new String(record.key()) + " " + new String(record.value()));
        }
      }
    }
  }

  private static KafkaConsumer<byte[], byte[]> consumer(String brokers, Map<String, Object> more) {
    Map<String, Object> settings = new HashMap<>(more);
    settings.putAll(Map.of("bootstrap.servers", brokers, "auto.offset.reset", "earliest", "fetch.max.wait.ms", 50));
    return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
  }

  private static String describe(ConsumerRecord<byte[], byte[]> record) {
    var text = new StringBuilder("@" + record.timestamp() + " " + hex(record.key()) + " " + hex(record.value()));
    for (Header header : record.headers()) {
      text.append(" ").append(header.key()).append("=").append(hex(header.value()));
    }
    return text.toString();
  }

  private static String hex(byte[] bytes) {
    return bytes == null ? "null" : HexFormat.of().formatHex(bytes);
  }

  private static byte[] bytes(Random random, int length) {
    byte[] bytes = new byte[length];
    random.nextBytes(bytes);
    return bytes;
  }
}
