package io.schedpolicy.yarn;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.stream.IntStream;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerState;
import org.apache.hadoop.yarn.api.records.ContainerStatus;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.api.records.ResourceSizing;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.api.protocolrecords.NMContainerStatus;
import org.apache.hadoop.yarn.server.resourcemanager.MockMemoryRMStateStore;
import org.apache.hadoop.yarn.server.resourcemanager.MockNM;
import org.apache.hadoop.yarn.server.resourcemanager.RMContext;
import org.apache.hadoop.yarn.server.resourcemanager.TestRMRestart;
import org.apache.hadoop.yarn.server.resourcemanager.nodelabels.RMNodeLabelsManager;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttempt;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** What Plan grants through a real ResourceManager. */
class AllocationTest {
  private static final String ONE = "127.0.1.1";
  private static final String TWO = "127.0.1.2";
  private static final String FAR = "127.0.2.1";
  private static final Resource SMALL = MockCluster.size(1, 1);
  private static Service service;

  @BeforeAll
  static void serve() throws IOException {
    service = new Service();
  }

  @AfterAll
  static void stop() throws InterruptedException {
    service.close();
  }

  private static YarnConfiguration conf() {
    return Configurations.withPlugIn(service);
  }

  /** YARN-771, in each of stock allocation's modes. */
  @ParameterizedTest
  @ValueSource(strings = {"true", "false"})
  void blacklistIsAddedAndLifted(String asynchronous) throws Exception {
    var conf = Configurations.capacity(conf(), "schedule-asynchronously.enable=" + asynchronous);
    try (MockCluster cluster = new MockCluster(conf)) {
      cluster.addNode(ONE, MockCluster.size(3, 8));
      Master master = cluster.start("a", "user");
      cluster.addNode(TWO, MockCluster.size(8, 8));
      cluster.addNode(FAR, MockCluster.size(8, 8));
      master.blacklist(List.of(TWO, "/rack2", "x".repeat(5000)), List.of());
      master.ask(4, SMALL).awaitCount(2);
      cluster.await("the reason", () -> master.diagnostics().contains("2 blacklisted"));
      assertTrue(master.diagnostics().contains("2 containers wait"), master.diagnostics());
      assertEquals(List.of(ONE, ONE), master.hosts());

      master.blacklist(List.of(), List.of(TWO));
      master.awaitCount(4);
      assertEquals(List.of(ONE, ONE, TWO, TWO), master.hosts());
      cluster.await("no reason", () -> master.diagnostics().isEmpty());
      assertEquals(5, MockCluster.metric("Grants"));
    }
  }

  /** YARN-3733: with no nodes, every share is undefined, and masters must still be limited. */
  @Test
  void mastersWaitForTheFirstNodes() throws Exception {
    var conf = Configurations.capacity(conf(), "maximum-am-resource-percent=0.25");
    try (MockCluster cluster = new MockCluster(Configurations.dominant(conf))) {
      List<RMApp> applications = new ArrayList<>();
      for (int count = 0; count < 5; count++) {
        applications.add(cluster.submit("a", "user", SMALL));
      }
      cluster.passRounds();
      String reason = applications.get(0).getDiagnostics().toString();
      assertTrue(reason.startsWith("schedpolicy: 1 container waits"), reason);

      cluster.addNode(ONE, MockCluster.size(8, 8));
      cluster.launch(applications.get(0));
      cluster.launch(applications.get(1)).ask(1, MockCluster.size(8, 1));
      cluster.passRounds();
      assertEquals(2, MockCluster.metric("Grants"));
      assertEquals(0, MockCluster.metric("FailedRounds"));
    }
  }

  /** YARN-6443. No node reports at first, so no offer is missed. */
  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void localityGoesBeforePriorityOnlyIfAsked(boolean preferLocality) throws Exception {
    var conf = conf();
    conf.setBoolean("yarn.scheduler.schedpolicy.prefer-locality", preferLocality);
    try (MockCluster cluster = new MockCluster(conf)) {
      cluster.addNode(FAR, SMALL);
      final Master master = cluster.start("a", "user");
      cluster.addNode(ONE, MockCluster.size(8, 8));
      Thread.sleep(500);
      List<ResourceRequest> entries = new ArrayList<>(Master.onHosts(1, false, FAR));
      entries.addAll(Master.onHosts(2, false, ONE));
      master.ask(entries);
      cluster.passRounds();
      assertEquals(preferLocality ? 1 : 0, master.count());

      master.awaitCount(2);
      assertEquals(
          preferLocality ? List.of(2, 1) : List.of(1, 2),
          master.containers().stream().map(c -> c.getAllocatedPriority().getPriority()).toList());
    }
  }

  @Test
  void eachHostGetsTheContainersAskedForThere() throws Exception {
    try (MockCluster cluster = new MockCluster(conf())) {
      cluster.addNode(FAR, MockCluster.size(64, 8));
      cluster.addNode(ONE, MockCluster.size(64, 8));
      cluster.addNode(TWO, MockCluster.size(4, 8));
      Master master = cluster.start("a", "user").ask(Master.onHosts(1, true, ONE, TWO, TWO, TWO));
      master.awaitCount(4);
      assertEquals(List.of(ONE, TWO, TWO, TWO), master.hosts().stream().sorted().toList());
      assertEquals(0, MockCluster.metric("RefusedCommits"));
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void oneContainerMayPassTheUserLimit(boolean dominant) throws Exception {
    var conf = Configurations.twoQueues(conf(), "12.5", "87.5");
    Configurations.capacity(conf, "root.a.user-limit-factor=1");
    try (MockCluster cluster = new MockCluster(dominant ? Configurations.dominant(conf) : conf)) {
      cluster.addNodes(4, MockCluster.size(8, 8));
      // Each user's limit is 4 GiB, of which its master holds one.
      Master small = cluster.start("a", "small").ask(20, SMALL);
      Master large = cluster.start("a", "large").ask(3, MockCluster.size(6, 1));
      small.awaitCount(4);
      large.awaitCount(1);
      cluster.passRounds();
      assertEquals(List.of(4, 1), List.of(small.count(), large.count()));
      assertTrue(large.diagnostics().contains("user limit"), large.diagnostics());
      assertEquals(0, MockCluster.metric("RefusedCommits"));
    }
  }

  @Test
  void usersShareTheirQueue() throws Exception {
    var conf = Configurations.capacity(conf(), "root.a.minimum-user-limit-percent=25");
    try (MockCluster cluster = new MockCluster(conf)) {
      cluster.addNode(FAR, MockCluster.size(2, 8));
      Master first = cluster.start("a", "first");
      Master second = cluster.start("a", "second");
      first.ask(100, SMALL);
      second.ask(100, SMALL);
      cluster.addNode(ONE, MockCluster.size(40, 8));
      cluster.await("a full cluster", () -> first.count() + second.count() == 40);
      assertEquals(first.count(), second.count(), 2);
    }
  }

  @Test
  void gpusAreNotGrantedTwice() throws Exception {
    var conf = Configurations.dominant(conf());
    conf.set(YarnConfiguration.RESOURCE_TYPES, "yarn.io/gpu");
    try (MockCluster cluster = new MockCluster(conf)) {
      cluster.addNode(ONE, Resource.newInstance(65536, 32));
      cluster.addNode(TWO, Resource.newInstance(65536, 32, Map.of("yarn.io/gpu", 4L)));
      Master master = cluster.start("a", "user");
      master.ask(3, Resource.newInstance(1024, 1, Map.of("yarn.io/gpu", 2L))).awaitCount(2);
      cluster.passRounds();
      assertEquals(List.of(TWO, TWO), master.hosts());
      assertTrue(master.diagnostics().contains("lack yarn.io/gpu"), master.diagnostics());
      assertEquals(0, MockCluster.metric("RefusedCommits"));
    }
  }

  @Test
  void theNextMasterAvoidsTheNodeWhereTheLastFailed() throws Exception {
    var conf = conf();
    conf.setBoolean(YarnConfiguration.AM_SCHEDULING_NODE_BLACKLISTING_ENABLED, true);
    conf.setFloat(YarnConfiguration.AM_SCHEDULING_NODE_BLACKLISTING_DISABLE_THRESHOLD, 0.9f);
    try (MockCluster cluster = new MockCluster(conf)) {
      MockNM bad = cluster.addNode(ONE, MockCluster.size(8, 8));
      cluster.addNode(TWO, MockCluster.size(8, 8));
      RMApp application = cluster.start("a", "user").application();
      RMAppAttempt first = application.getCurrentAppAttempt();
      assertEquals(ONE, first.getMasterContainer().getNodeId().getHost());
      bad.containerStatus(
          ContainerStatus.newInstance(
              first.getMasterContainer().getId(), ContainerState.COMPLETE, "", 1));
      cluster.await("another attempt", () -> application.getCurrentAppAttempt() != first);
      cluster.launch(application);
      Container next = application.getCurrentAppAttempt().getMasterContainer();
      assertEquals(TWO, next.getNodeId().getHost());
    }
  }

  @Test
  void freedRoomGathersForTheLargeContainer() throws Exception {
    try (MockCluster cluster = new MockCluster(Configurations.twoQueues(conf(), "10", "90"))) {
      cluster.addNode(ONE, MockCluster.size(10, 8));
      Master large = cluster.start("b", "large");
      Master small = cluster.start("a", "small").ask(Integer.MAX_VALUE, SMALL);
      small.awaitCount(8);
      large.ask(1, MockCluster.size(4, 1));
      for (int freed = 0; freed < 4; freed++) {
        cluster.passRounds();
        small.protocol().allocate(List.of(), List.of(small.containers().get(0).getContainerId()));
      }
      large.awaitCount(1);
    }
  }

  @Test
  void roomGathersForAllThatIsWithinTheGuarantee() throws Exception {
    try (MockCluster cluster = new MockCluster(Configurations.twoQueues(conf(), "10", "90"))) {
      cluster.addNodes(2, MockCluster.size(6, 8));
      Master large = cluster.start("b", "large");
      Master small = cluster.start("a", "small").ask(Integer.MAX_VALUE, SMALL);
      small.awaitCount(10);
      large.ask(2, MockCluster.size(4, 1));
      cluster.passRounds();
      // They were spread, so this frees two on each node.
      small.release(4);
      cluster.passRounds();
      assertEquals(List.of(6, 0), List.of(small.count(), large.count()));
      small.release(4);
      large.awaitCount(2);
    }
  }

  @ParameterizedTest
  @CsvSource({"YARN, 0", "yarn-service, 2"})
  void nothingWaitsForTheRoomOfServices(String type, int granted) throws Exception {
    try (MockCluster cluster = new MockCluster(Configurations.twoQueues(conf(), "10", "90"))) {
      cluster.addNode(ONE, MockCluster.size(10, 8));
      Master large = cluster.start("b", "large");
      final Master small = cluster.start("a", "small");
      cluster.launch(cluster.submit("a", "web", SMALL, type)).ask(5, SMALL).awaitCount(5);
      large.ask(1, MockCluster.size(6, 1));
      cluster.passRounds();
      small.ask(2, SMALL);
      cluster.passRounds();
      assertEquals(granted, small.count());
    }
  }

  @Test
  void headroomFollowsWhatOtherQueuesFree() throws Exception {
    try (MockCluster cluster = new MockCluster(Configurations.twoQueues(conf(), "50", "50"))) {
      cluster.addNode(ONE, MockCluster.size(8, 8));
      Master idle = cluster.start("b", "idle");
      Master busy = cluster.start("a", "busy").ask(7, SMALL);
      cluster.addNode(TWO, SMALL);
      busy.awaitCount(7);
      Callable<Long> headroom =
          () -> idle.protocol().doHeartbeat().getAvailableResources().getMemorySize();
      cluster.await("no headroom", () -> headroom.call() == 0);
      cluster.manager.killApp(busy.application().getApplicationId());
      cluster.await("headroom", () -> headroom.call() >= 3072);
    }
  }

  @Test
  void constraintsAndOtherPartitionsStayWithStockAllocation() throws Exception {
    var conf = conf();
    conf.set(YarnConfiguration.RM_PLACEMENT_CONSTRAINTS_HANDLER, "scheduler");
    conf.setBoolean(YarnConfiguration.NODE_LABELS_ENABLED, true);
    Configurations.capacity(
        conf,
        "root.accessible-node-labels.ssd.capacity=100",
        "root.a.accessible-node-labels.ssd.capacity=100");
    try (MockCluster cluster = new MockCluster(conf)) {
      RMNodeLabelsManager labels = cluster.manager.getRMContext().getNodeLabelManager();
      labels.addToCluserNodeLabelsWithDefaultExclusivity(Set.of("ssd"));
      labels.addLabelsToNode(Map.of(NodeId.newInstance(FAR, 0), Set.of("ssd")));
      for (String host : List.of(ONE, TWO, FAR)) {
        cluster.addNode(host, MockCluster.size(8, 8));
      }
      Master apart = cluster.start("a", "user");
      // One of these can never be placed, so stock allocation keeps looking at the nodes.
      apart
          .protocol()
          .allocateIntraAppAntiAffinity(
              ResourceSizing.newInstance(3, SMALL), Priority.newInstance(1), 1, Set.of("x"), "x");
      apart.awaitCount(2);
      assertEquals(Set.of(ONE, TWO), Set.copyOf(apart.hosts()));

      ResourceRequest labelled = Master.entry(2, ResourceRequest.ANY, SMALL, 2);
      labelled.setNodeLabelExpression("ssd");
      Master mixed = cluster.start("a", "user").ask(List.of(labelled)).ask(5, SMALL);
      mixed.awaitCount(7);
      assertEquals(2, Collections.frequency(mixed.hosts(), FAR));
      cluster.await("the count", () -> MockCluster.metric("Grants") == 2 + 5);
    }
  }

  @Test
  void restartKeepsContainersAndGrantsOnlyWhatIsLeft() throws Exception {
    var conf = conf();
    conf.setBoolean(YarnConfiguration.RECOVERY_ENABLED, true);
    conf.set(YarnConfiguration.RM_STORE, MockMemoryRMStateStore.class.getName());
    conf.set(YarnConfiguration.RM_WORK_PRESERVING_RECOVERY_SCHEDULING_WAIT_MS, "3000");
    // The first stays up, because stopping it would stop the store that the second recovers from.
    try (MockCluster first = new MockCluster(conf)) {
      MockNM node = first.addNode(ONE, MockCluster.size(8, 8));
      Master before = first.start("a", "user").ask(3, SMALL);
      before.awaitCount(3);
      ApplicationAttemptId attempt = before.protocol().getApplicationAttemptId();
      List<NMContainerStatus> running =
          IntStream.rangeClosed(1, 4)
              .mapToObj(
                  id -> TestRMRestart.createNMContainerStatus(attempt, id, ContainerState.RUNNING))
              .toList();
      try (MockCluster cluster = new MockCluster(conf, first.manager.getRMStateStore())) {
        node.setResourceTrackerService(cluster.manager.getResourceTrackerService());
        node.registerNode(running, List.of(attempt.getApplicationId()));
        cluster.nodes.add(node);
        RMContext context = cluster.manager.getRMContext();
        before.protocol().setAMRMProtocol(cluster.manager.getApplicationMasterService(), context);
        before.protocol().registerAppAttempt(true);
        RMApp recovered = context.getRMApps().get(attempt.getApplicationId());
        Master after = new Master(cluster, recovered, before.protocol());
        after.ask(10, SMALL).awaitCount(7);
        assertTrue(context.isSchedulerReadyForAllocatingContainers());
        cluster.passRounds();
        assertEquals(7, after.count());
        assertEquals(4, MockCluster.metric("Grants"));
      }
    }
  }
}
