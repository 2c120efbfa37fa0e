package io.schedpolicy.yarn;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import org.apache.hadoop.metrics2.AbstractMetric;
import org.apache.hadoop.metrics2.impl.MetricsCollectorImpl;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.test.GenericTestUtils;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.resourcemanager.MockAM;
import org.apache.hadoop.yarn.server.resourcemanager.MockNM;
import org.apache.hadoop.yarn.server.resourcemanager.MockRM;
import org.apache.hadoop.yarn.server.resourcemanager.MockRMAppSubmissionData;
import org.apache.hadoop.yarn.server.resourcemanager.MockRMAppSubmitter;
import org.apache.hadoop.yarn.server.resourcemanager.recovery.RMStateStore;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMAppState;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttemptState;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.AbstractYarnScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.QueueMetrics;
import org.apache.hadoop.yarn.util.resource.ResourceUtils;

/** A real ResourceManager with mock nodes and masters, which start no processes. */
final class MockCluster implements AutoCloseable {
  private static final Duration PATIENCE = Duration.ofSeconds(60);

  final MockRM manager;
  final List<MockNM> nodes = new ArrayList<>();

  MockCluster(YarnConfiguration conf) {
    this(conf, null);
  }

  MockCluster(YarnConfiguration conf, RMStateStore store) {
    DefaultMetricsSystem.shutdown();
    QueueMetrics.clearQueueMetrics();
    ResourceUtils.resetResourceTypes(conf);
    manager = new MockRM(conf, store);
    GenericTestUtils.setRootLogLevel(org.slf4j.event.Level.INFO);
    manager.start();
  }

  AbstractYarnScheduler<?, ?> scheduler() {
    return (AbstractYarnScheduler<?, ?>) manager.getResourceScheduler();
  }

  static Resource size(int gib, int cores) {
    return Resource.newInstance(gib * 1024L, cores);
  }

  MockNM addNode(String host, Resource capacity) throws Exception {
    MockNM node = manager.registerNode(host + ":8041", capacity);
    nodes.add(node);
    return node;
  }

  /** Forty to a rack, from 127.0.1.1 on. */
  void addNodes(int count, Resource capacity) throws Exception {
    for (int node = 0; node < count; node++) {
      addNode("127.0.%d.%d".formatted(1 + node / 40, 1 + node % 40), capacity);
    }
  }

  RMApp submit(String queue, String user, Resource master) throws Exception {
    return submit(queue, user, master, YarnConfiguration.DEFAULT_APPLICATION_TYPE);
  }

  RMApp submit(String queue, String user, Resource master, String type) throws Exception {
    // Hadoop's own wait looks for a state that a quick allocation has already left.
    RMApp application =
        MockRMAppSubmitter.submit(
            manager,
            MockRMAppSubmissionData.Builder.createWithResource(master, manager)
                .withQueue(queue)
                .withUser(user)
                .withAppType(type)
                .withWaitForAppAcceptedState(false)
                .build());
    manager.waitForState(application.getApplicationId(), RMAppState.ACCEPTED);
    manager.drainEvents();
    return application;
  }

  /** Submits an application, and waits until its master of 1 GiB runs. */
  Master start(String queue, String user) throws Exception {
    return launch(submit(queue, user, size(1, 1)));
  }

  Master launch(RMApp application) throws Exception {
    await("a master", () -> hasMaster(application));
    MockAM master = manager.sendAMLaunched(application.getCurrentAppAttempt().getAppAttemptId());
    master.registerAppAttempt();
    return new Master(this, application, master);
  }

  static boolean hasMaster(RMApp application) {
    return application.getCurrentAppAttempt().getAppAttemptState() == RMAppAttemptState.ALLOCATED;
  }

  void heartbeat() throws Exception {
    for (MockNM node : nodes) {
      node.nodeHeartbeat(true);
    }
    manager.drainEvents();
  }

  /** Nodes report meanwhile. */
  void await(String what, Callable<Boolean> condition) throws Exception {
    awaitQuietly(
        what,
        () -> {
          heartbeat();
          return condition.call();
        });
  }

  static void awaitQuietly(String what, Callable<Boolean> condition) throws Exception {
    Instant end = Instant.now().plus(PATIENCE);
    while (!condition.call()) {
      assertTrue(Instant.now().isBefore(end), "waited in vain for " + what);
      Thread.sleep(20);
    }
  }

  /** Lets Plan see the cluster as it is now, a few times. Something must be waiting. */
  void passRounds() throws Exception {
    long enough = metric("Rounds") + 3;
    awaitQuietly("rounds", () -> metric("Rounds") >= enough);
  }

  /** As Hadoop's metrics system publishes it. */
  static long metric(String name) {
    MetricsCollectorImpl collector = new MetricsCollectorImpl();
    DefaultMetricsSystem.instance().getSource("SchedPolicy").getMetrics(collector, true);
    for (AbstractMetric metric : collector.getRecords().get(0).metrics()) {
      if (metric.name().equals(name)) {
        return metric.value().longValue();
      }
    }
    throw new AssertionError("no metric " + name);
  }

  @Override
  public void close() {
    manager.stop();
  }
}
