package io.schedpolicy.yarn;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * One ResourceManager's replies and an edited file, against another that started with that file.
 */
class EditedQueuesTest {
  @ParameterizedTest
  @ValueSource(strings = {"edited-capacity", "edited-absolute"})
  void capacityScheduler(String name) throws Exception {
    Path file = Prediction.RECORDINGS.resolve(name).resolve("capacity-scheduler.xml");
    Configuration properties = new Configuration(false);
    properties.addResource(file.toUri().toURL());
    YarnConfiguration edited = Prediction.conf();
    properties.forEach(property -> edited.set(property.getKey(), property.getValue()));
    YarnConfiguration before =
        Prediction.conf(
            "root.queues=a,b,team",
            "root.a.capacity=25",
            "root.b.capacity=25",
            "root.team.capacity=50",
            "root.team.queues=c,d",
            "root.team.c.capacity=50",
            "root.team.d.capacity=50");
    compare(before, edited, name, file);
  }

  @Test
  void fairScheduler(@TempDir Path folder) throws Exception {
    Path file = Prediction.RECORDINGS.resolve("edited-fair/fair-scheduler.xml");
    Path empty = Files.writeString(folder.resolve("fair-scheduler.xml"), "<allocations/>");
    compare(Prediction.fairConf(empty), Prediction.fairConf(file), "edited-fair", file);
  }

  private static void compare(
      YarnConfiguration before, YarnConfiguration edited, String name, Path file) throws Exception {
    Map<String, String> replies;
    try (MockCluster cluster = withWork(before)) {
      replies = Prediction.replies(cluster);
    }
    try (MockCluster cluster = withWork(edited)) {
      Prediction.check(replies, cluster, name, file);
    }
  }

  private static MockCluster withWork(YarnConfiguration conf) throws Exception {
    MockCluster cluster = new MockCluster(conf);
    cluster.addNodes(4, MockCluster.size(32, 32));
    List<Master> masters = new ArrayList<>();
    for (String queue : List.of("a", "b", "team.c", "team.d")) {
      masters.add(cluster.start("root." + queue, "user"));
    }
    for (Master master : masters) {
      master.ask(100, MockCluster.size(2, 1));
    }
    cluster.submit("root.team.c", "other", MockCluster.size(1, 1));
    return cluster;
  }
}
