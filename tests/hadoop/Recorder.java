import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Random;
import java.util.TreeSet;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.client.api.impl.AMRMClientImpl;
import org.apache.hadoop.yarn.util.resource.ResourceCalculator;

/** Prints what Hadoop decides on seeded inputs, as the JSON lines of recording.jsonl. */
final class Recorder {
  private static final Random RANDOM = new Random(3733);
  private static final int ROWS = 12;

  public static void main(String[] arguments) {
    for (int types = 2; types <= 4; types++) {
      ResourceCalculator[] calculators = Hadoop.calculators(types);
      for (int scenario = 0; scenario < 60; scenario++) {
        recordVerdicts(calculators, types, scenario);
      }
    }
    for (int scenario = 0; scenario < 150; scenario++) {
      new Client().record();
    }
  }

  /** Each calculator's verdict on every pair (i, j) with i below j: '<', '=' or '>'. */
  private static void recordVerdicts(ResourceCalculator[] calculators, int types, int scenario) {
    // Small amounts tie often. The large ones stay where Hadoop's doubles do not round.
    int most = scenario % 2 == 0 ? 5 : 5000;
    boolean empty = scenario % 6 == 0;
    long[] capacity =
        LongStream.generate(() -> empty || RANDOM.nextInt(6) == 0 ? 0 : 1 + RANDOM.nextInt(most))
            .limit(types)
            .toArray();
    long[][] rows = new long[ROWS][];
    Arrays.setAll(rows, row -> RANDOM.longs(types, 0, most).toArray());

    List<String> verdicts = new ArrayList<>();
    Resource cluster = Hadoop.resource(capacity);
    for (ResourceCalculator calculator : calculators) {
      StringBuilder signs = new StringBuilder();
      for (int i = 0; i < ROWS; i++) {
        for (int j = i + 1; j < ROWS; j++) {
          int order =
              calculator.compare(cluster, Hadoop.resource(rows[i]), Hadoop.resource(rows[j]));
          signs.append("<=>".charAt(Integer.signum(order) + 1));
        }
      }
      verdicts.add(signs.toString());
    }
    print(
        "{\"capacity\":%s,\"rows\":%s,\"verdicts\":%s}",
        Arrays.toString(capacity), Arrays.deepToString(rows), json(verdicts));
  }

  /** A client with no ResourceManager, whose sets a subclass can read. */
  private static final class Client extends AMRMClientImpl<ContainerRequest> {
    void record() {
      List<String> current = names();
      updateBlacklist(current, null);
      // As after a heartbeat, which sends the pending change.
      blacklistAdditions.clear();
      List<String> updates = new ArrayList<>();
      for (int count = RANDOM.nextInt(5); count > 0; count--) {
        List<String> additions = names();
        List<String> removals = names();
        // It changes the list of additions that it is given.
        updateBlacklist(new ArrayList<>(additions), removals);
        updates.add("{\"additions\":" + json(additions) + ",\"removals\":" + json(removals) + "}");
      }
      print(
          "{\"blacklist\":{\"current\":%s,\"updates\":%s},\"sets\":[%s,%s,%s]}",
          json(current),
          updates,
          json(new TreeSet<>(blacklistedNodes)),
          json(new TreeSet<>(blacklistAdditions)),
          json(new TreeSet<>(blacklistRemovals)));
    }

    private static List<String> names() {
      return RANDOM.ints(RANDOM.nextInt(4), 'a', 'f').mapToObj(Character::toString).toList();
    }
  }

  private static String json(Collection<String> strings) {
    return strings.stream()
        .map(text -> '"' + text + '"')
        .collect(Collectors.joining(",", "[", "]"));
  }

  private static void print(String format, Object... parts) {
    System.out.println(String.format(format, parts).replace(" ", ""));
  }
}
