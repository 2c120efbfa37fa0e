package io.schedpolicy.yarn;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.QueueMetrics;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The importer against a real ResourceManager, in each of its modes. */
class ImportTest {
  private static final Resource NODE = MockCluster.size(32, 16);

  @Test
  void capacityInPercentages() throws Exception {
    var conf =
        Prediction.conf(
            "root.queues=etl,research",
            "root.etl.capacity=40",
            "root.etl.user-limit-factor=2",
            "root.research.capacity=60",
            "root.research.queues=train,adhoc",
            "root.research.train.capacity=75",
            "root.research.train.user-limit-factor=4",
            "root.research.adhoc.capacity=25",
            "maximum-am-resource-percent=0.2");
    try (MockCluster cluster = new MockCluster(conf)) {
      cluster.addNodes(4, NODE);
      Master etl = cluster.start("etl", "etl").ask(6, MockCluster.size(2, 1));
      etl.awaitCount(6);
      Master train = cluster.start("train", "training");
      cluster.start("adhoc", "analyst").ask(30, MockCluster.size(2, 2));
      train.ask(60, MockCluster.size(2, 4));
      etl.ask(60, MockCluster.size(2, 1));
      cluster.submit("adhoc", "reports", MockCluster.size(2, 1));
      Prediction.check(cluster, "capacity-percent");
    }
  }

  @Test
  void capacityInAbsoluteAmounts() throws Exception {
    var conf =
        Prediction.conf(
            "root.queues=a,b",
            "root.a.capacity=[memory=24576,vcores=40]",
            "root.a.maximum-capacity=[memory=32768,vcores=44]",
            "root.a.user-limit-factor=4",
            "root.b.capacity=[memory=65536,vcores=8]",
            "root.b.maximum-capacity=[memory=98304,vcores=24]",
            "root.b.user-limit-factor=-1",
            "root.b.minimum-user-limit-percent=50");
    try (MockCluster cluster = new MockCluster(Configurations.dominant(conf))) {
      cluster.addNodes(4, MockCluster.size(32, 24));
      Master wide = cluster.start("a", "u1");
      Master first = cluster.start("b", "u2");
      cluster.start("b", "u3").ask(30, MockCluster.size(2, 1));
      first.ask(30, MockCluster.size(2, 1));
      wide.ask(30, MockCluster.size(1, 4));
      Prediction.check(cluster, "capacity-absolute");
    }
  }

  @Test
  void capacityWithReservationsAndMastersThatWait() throws Exception {
    var conf =
        Prediction.conf(
            "root.queues=a,b,c",
            "root.a.capacity=50",
            "root.a.maximum-capacity=50",
            "root.b.capacity=25",
            "root.b.maximum-am-resource-percent=0.25",
            "root.c.capacity=25",
            "root.c.max-parallel-apps=1");
    try (MockCluster cluster = new MockCluster(conf)) {
      cluster.addNodes(1, MockCluster.size(8, 16));
      final Master large = cluster.start("a", "u1");
      cluster.start("c", "u2");
      cluster.addNode("127.0.2.1", MockCluster.size(4, 16));
      cluster.addNode("127.0.2.2", MockCluster.size(6, 16));
      large.ask(1, MockCluster.size(7, 1));
      QueueMetrics all = cluster.scheduler().getRootQueueMetrics();
      cluster.await("a reservation", () -> all.getReservedContainers() == 1);
      cluster.addNode("127.0.2.3", MockCluster.size(8, 16));
      for (String queue : List.of("b", "b", "b", "b", "c", "c")) {
        cluster.submit(queue, "u3", MockCluster.size(1, 1));
      }
      Prediction.check(cluster, "capacity-waiting");
    }
  }

  @Test
  void fairScheduler(@TempDir Path folder) throws Exception {
    Path allocations = folder.resolve("fair-scheduler.xml");
    Files.writeString(
        allocations,
        """
        <allocations>
          <queue name="prod"><weight>3</weight></queue>
          <queue name="dev"><maxRunningApps>1</maxRunningApps></queue>
          <queue name="team" type="parent">
            <weight>2</weight>
            <queue name="small"><maxResources>8192 mb, 64 vcores</maxResources></queue>
            <queue name="sure"><minResources>16384 mb, 0 vcores</minResources></queue>
          </queue>
        </allocations>
        """);
    try (MockCluster cluster = new MockCluster(Prediction.fairConf(allocations))) {
      cluster.addNodes(4, NODE);
      List<Master> masters = new ArrayList<>();
      for (String queue : List.of("prod", "dev", "team.small", "team.sure")) {
        masters.add(cluster.start("root." + queue, "user"));
      }
      for (Master master : masters) {
        master.ask(100, MockCluster.size(1, 1));
      }
      cluster.submit("root.dev", "user", MockCluster.size(1, 1));
      Prediction.check(cluster, "fair");
    }
  }
}
