package io.schedpolicy.yarn;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Stream;
import org.apache.commons.lang3.reflect.FieldUtils;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.ResourceUtilization;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerNode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairSchedulerConfiguration;
import org.apache.hadoop.yarn.webapp.WebApp;

/**
 * {@code import yarn | plan} against what the stock scheduler then grants. With {@code -Drecord},
 * the replies and those grants are saved in {@code tests/yarn}.
 */
final class Prediction {
  static final Path RECORDINGS = Path.of("../../tests/yarn");
  private static final ObjectMapper JSON = new ObjectMapper();

  private Prediction() {}

  /** Nothing is allocated but on a heartbeat, so the cluster stands still while it is read. */
  static YarnConfiguration conf(String... capacity) {
    YarnConfiguration conf = Configurations.capacity(Configurations.stock(), capacity);
    conf.setBoolean("mockrm.webapp.enabled", true);
    conf.set(YarnConfiguration.RM_WEBAPP_ADDRESS, "127.0.0.1:0");
    return Configurations.capacity(conf, "schedule-asynchronously.enable=false");
  }

  static void check(MockCluster cluster, String name) throws Exception {
    check(replies(cluster), cluster, name);
  }

  /** The files may be another cluster's. */
  static void check(Map<String, String> files, MockCluster cluster, String name, Path... more)
      throws Exception {
    Map<String, Integer> granted = letStockGrant(cluster);
    if (System.getProperty("record") != null) {
      Path folder = Files.createDirectories(RECORDINGS.resolve(name));
      Files.writeString(folder.resolve("granted.txt"), JSON.writeValueAsString(granted) + "\n");
      for (Map.Entry<String, String> file : files.entrySet()) {
        Files.writeString(folder.resolve(file.getKey()), file.getValue());
      }
    }
    Map<String, Integer> predicted = predict(String.join("", files.values()), more);
    assertTrue(granted.keySet().containsAll(predicted.keySet()), predicted.toString());
    granted.forEach(
        (queue, count) ->
            assertEquals(
                count, predicted.getOrDefault(queue, 0), 1, granted + " against " + predicted));
  }

  /** By file name. */
  static Map<String, String> replies(MockCluster cluster) throws Exception {
    cluster.manager.drainEvents();
    if (cluster.scheduler() instanceof FairScheduler fair) {
      fair.update();
    }
    // The reply needs these, and mock nodes report none.
    for (SchedulerNode node : cluster.scheduler().getNodeTracker().getAllNodes()) {
      node.setNodeUtilization(ResourceUtilization.newInstance(0, 0, 0));
      node.setAggregatedContainersUtilization(ResourceUtilization.newInstance(0, 0, 0));
    }
    Map<String, String> files = new TreeMap<>();
    for (String reply : List.of("nodes", "apps", "scheduler")) {
      files.put(reply + ".json", get(cluster, reply));
    }
    return files;
  }

  private static String get(MockCluster cluster, String reply) throws Exception {
    int port = ((WebApp) FieldUtils.readField(cluster.manager, "webApp", true)).port();
    URI address = URI.create("http://127.0.0.1:%d/ws/v1/cluster/%s".formatted(port, reply));
    HttpRequest request =
        HttpRequest.newBuilder(address).header("Accept", "application/json").build();
    return HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body()
        + "\n";
  }

  /** By queue: the containers that it gains until a round of heartbeats adds none. */
  private static Map<String, Integer> letStockGrant(MockCluster cluster) throws Exception {
    Map<String, Integer> before = held(cluster);
    Map<String, Integer> after = before;
    for (Map<String, Integer> last = null; !after.equals(last); after = held(cluster)) {
      last = after;
      if (cluster.scheduler() instanceof FairScheduler fair) {
        fair.update();
      }
      cluster.heartbeat();
      cluster.heartbeat();
    }
    Map<String, Integer> gained = new TreeMap<>(after);
    gained.replaceAll((queue, count) -> count - before.get(queue));
    return gained;
  }

  static YarnConfiguration fairConf(Path allocations) {
    YarnConfiguration conf = conf();
    conf.set(YarnConfiguration.RM_SCHEDULER, FairScheduler.class.getName());
    conf.set(FairSchedulerConfiguration.ALLOCATION_FILE, allocations.toAbsolutePath().toString());
    return conf;
  }

  private static Map<String, Integer> held(MockCluster cluster) {
    Map<String, Integer> counts = new TreeMap<>();
    for (RMApp application : cluster.manager.getRMContext().getRMApps().values()) {
      ApplicationAttemptId attempt = application.getCurrentAppAttempt().getAppAttemptId();
      int count = cluster.scheduler().getApplicationAttempt(attempt).getLiveContainers().size();
      counts.merge(application.getQueue(), count, Integer::sum);
    }
    return counts;
  }

  private static Map<String, Integer> predict(String replies, Path... more) throws Exception {
    List<String> command = new ArrayList<>(List.of(Service.BINARY, "import", "yarn", "-"));
    Stream.of(more).forEach(file -> command.add(file.toString()));
    String request = Service.run(replies, command.toArray(String[]::new));
    JsonNode plan = JSON.readTree(Service.run(request, Service.BINARY, "plan", "-", "-o", "json"));
    Map<String, String> queues = new HashMap<>();
    for (JsonNode application : JSON.readTree(request).at("/cluster/applications")) {
      queues.put(application.get("id").asText(), application.get("queue").asText());
    }
    Map<String, Integer> counts = new TreeMap<>();
    for (JsonNode grant : plan.path("grants")) {
      counts.merge(queues.get(grant.get("candidateId").asText().split("/")[0]), 1, Integer::sum);
    }
    return counts;
  }
}
