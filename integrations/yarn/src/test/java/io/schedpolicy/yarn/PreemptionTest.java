package io.schedpolicy.yarn;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.PreemptionMessage;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMAppState;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacitySchedulerConfiguration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Guarantees that come back through YARN's warn-then-kill. */
class PreemptionTest {
  private static final Resource SMALL = MockCluster.size(1, 1);

  private static YarnConfiguration conf(Service service, String waitMillis) {
    var conf = Configurations.twoQueues(Configurations.withPlugIn(service), "50", "50");
    conf.set("yarn.scheduler.schedpolicy.preemption.grounds", "guarantee");
    conf.set(CapacitySchedulerConfiguration.PREEMPTION_WAIT_TIME_BEFORE_KILL, waitMillis);
    return conf;
  }

  private static Set<ContainerId> awaitWarnings(Master master, int count) throws Exception {
    Set<ContainerId> warned = new HashSet<>();
    MockCluster.awaitQuietly(
        "warnings",
        () -> {
          PreemptionMessage message = master.protocol().doHeartbeat().getPreemptionMessage();
          if (message != null && message.getContract() != null) {
            message.getContract().getContainers().forEach(each -> warned.add(each.getId()));
          }
          return warned.size() >= count;
        });
    return warned;
  }

  @Test
  void guaranteeIsWonBack() throws Exception {
    try (Service service = new Service();
        MockCluster cluster = new MockCluster(conf(service, "1000"))) {
      cluster.addNodes(2, MockCluster.size(8, 8));
      Master borrower = cluster.start("a", "borrower").ask(100, SMALL);
      borrower.awaitCount(15);
      Master owner = cluster.start("b", "owner").ask(100, SMALL);
      owner.awaitCount(7);
      cluster.passRounds();
      Thread.sleep(1500);
      assertEquals(List.of(7, 7), List.of(borrower.count(), owner.count()));
      assertEquals(8, MockCluster.metric("PreemptedContainers"));
      assertEquals(RMAppState.RUNNING, borrower.application().getState());
    }
  }

  @Test
  void masterThatYieldsWhenWarnedLosesNothingElse() throws Exception {
    try (Service service = new Service();
        MockCluster cluster = new MockCluster(conf(service, "600000"))) {
      cluster.addNodes(2, MockCluster.size(8, 8));
      Master owner = cluster.start("b", "owner");
      Master borrower = cluster.start("a", "borrower").ask(100, SMALL);
      borrower.awaitCount(14);
      owner.ask(3, SMALL);
      Set<ContainerId> warned = awaitWarnings(borrower, 3);
      cluster.passRounds();
      assertEquals(List.of(3, 14), List.of(warned.size(), borrower.count()));
      borrower.protocol().allocate(List.of(), List.copyOf(warned));
      owner.awaitCount(3);
      assertEquals(0, MockCluster.metric("PreemptedContainers"));
    }
  }

  @Test
  void victimsAreSparedWhenTheAskIsWithdrawn() throws Exception {
    try (Service service = new Service();
        MockCluster cluster = new MockCluster(conf(service, "2000"))) {
      cluster.addNodes(1, MockCluster.size(8, 8));
      Master owner = cluster.start("b", "owner");
      Master borrower = cluster.start("a", "borrower").ask(100, SMALL);
      borrower.awaitCount(6);
      owner.ask(2, SMALL);
      awaitWarnings(borrower, 2);
      owner.ask(0, SMALL);
      Thread.sleep(2500);
      cluster.passRounds();
      assertEquals(0, MockCluster.metric("PreemptedContainers"));
    }
  }

  @Test
  void movedContainerGetsItsNewRoomWhenAskedForLate() throws Exception {
    try (Service service = new Service()) {
      var conf = conf(service, "0");
      conf.set("yarn.scheduler.schedpolicy.preemption.grounds", "guarantee,move");
      try (MockCluster cluster =
          new MockCluster(
              Configurations.capacity(conf, "root.a.capacity=40", "root.b.capacity=60"))) {
        // Both masters and the small container share one node, which the large one needs.
        cluster.addNodes(1, MockCluster.size(8, 8));
        final Master owner = cluster.start("b", "owner");
        Master small = cluster.start("a", "small").ask(1, SMALL);
        small.awaitCount(1);
        small.protocol().doHeartbeat();
        cluster.addNode("127.0.2.1", MockCluster.size(4, 4));
        owner.ask(1, MockCluster.size(6, 1)).awaitCount(1);
        cluster.passRounds();
        small.ask(1, SMALL).awaitCount(1);
        assertEquals(1, MockCluster.metric("PreemptedContainers"));
        assertEquals(0, MockCluster.metric("FailedRounds"));
      }
    }
  }

  /** The queues' priorities are the only ground: a gives way to b, and b to c. */
  private static YarnConfiguration ranked(Service service) {
    var conf = conf(service, "0");
    conf.set("yarn.scheduler.schedpolicy.preemption.grounds", "priority");
    return Configurations.capacity(
        conf,
        "root.queues=a,b,c,idle",
        "root.ordering-policy=priority-utilization",
        "root.a.capacity=0.1",
        "root.b.capacity=0.1",
        "root.c.capacity=0.1",
        "root.idle.capacity=99.7",
        "root.b.priority=1",
        "root.c.priority=2",
        "root.c.user-limit-factor=-1");
  }

  @ParameterizedTest
  @CsvSource({"0, false", "3, true"})
  void threeEvictionsBarOnlyAnApplicationWithFewContainers(int finished, boolean preempts)
      throws Exception {
    Resource large = MockCluster.size(5, 1);
    try (Service service = new Service();
        MockCluster cluster = new MockCluster(ranked(service))) {
      cluster.addNodes(1, MockCluster.size(8, 8));
      final Master minor = cluster.start("a", "minor");
      Master middle = cluster.start("b", "middle");
      Master urgent = cluster.start("c", "urgent");
      middle.ask(finished, SMALL).awaitCount(finished);
      middle.release(finished);
      for (int evictions = 0; evictions < 3; evictions++) {
        middle.ask(1, large).awaitCount(1);
        // Once it is acquired, the ResourceManager does not ask for it again by itself.
        middle.protocol().doHeartbeat();
        urgent.ask(1, large).awaitCount(1);
        urgent.release(1);
      }
      minor.ask(1, large).awaitCount(1);
      middle.ask(1, large);
      cluster.passRounds();
      cluster.passRounds();
      assertEquals(preempts ? 4 : 3, MockCluster.metric("PreemptedContainers"));
    }
  }

  @Test
  void queueMayDisablePreemption() throws Exception {
    try (Service service = new Service();
        MockCluster cluster =
            new MockCluster(
                Configurations.capacity(conf(service, "0"), "root.a.disable_preemption=true"))) {
      cluster.addNodes(1, MockCluster.size(8, 8));
      Master owner = cluster.start("b", "owner");
      cluster.start("a", "borrower").ask(100, SMALL).awaitCount(6);
      owner.ask(2, SMALL);
      cluster.passRounds();
      assertEquals(0, MockCluster.metric("PreemptedContainers"));
      assertTrue(owner.diagnostics().contains("preempt"), owner.diagnostics());
    }
  }

  @Test
  void refusesToStartBesideTheStockMonitor() throws Exception {
    try (Service service = new Service()) {
      var conf = conf(service, "0");
      conf.setBoolean(YarnConfiguration.RM_SCHEDULER_ENABLE_MONITORS, true);
      String refusal = assertThrows(Exception.class, () -> new MockCluster(conf)).getMessage();
      assertTrue(refusal.contains("beside the stock preemption monitor"), refusal);
    }
  }
}
