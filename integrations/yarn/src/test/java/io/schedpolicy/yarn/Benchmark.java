package io.schedpolicy.yarn;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.locks.Lock;
import org.apache.commons.lang3.reflect.FieldUtils;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.ContainerUpdates;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.QueueMetrics;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacityScheduler;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** Fills 1,000 mock nodes, by stock allocation and by Plan in turn. Run with -Dtest=Benchmark. */
class Benchmark {
  private static final int NODES = 1000;
  private static final int NODE_GIB = 64;
  private static final int APPLICATIONS_IN_QUEUE = 10;
  private static final int RUNS = 3;
  private static final Map<String, Integer> PERCENTAGES =
      Map.of("a", 40, "b", 30, "c", 20, "d", 10);

  /**
   * {@code worstMiss} is the furthest that a queue ends from its share, in points of the cluster.
   */
  private record Result(long containers, double perSecond, double worstMiss) {}

  @Test
  @Timeout(600)
  void stockAgainstPlan() throws Exception {
    try (Service service = new Service()) {
      Map<String, List<Result>> results = new TreeMap<>();
      // The first run of each warms the JVM up.
      for (int run = 0; run <= RUNS; run++) {
        Result stock = fill(Configurations.stock());
        Result plan = fill(Configurations.withPlugIn(service));
        if (run > 0) {
          results.computeIfAbsent("stock", name -> new ArrayList<>()).add(stock);
          results.computeIfAbsent("Plan", name -> new ArrayList<>()).add(plan);
        }
      }
      results.forEach(
          (name, runs) -> {
            runs.sort(Comparator.comparing(Result::perSecond));
            System.out.printf(
                "%-5s %,d containers, %,.0f a second (%,.0f to %,.0f), %.3f points from a share%n",
                name,
                runs.get(RUNS / 2).containers,
                runs.get(RUNS / 2).perSecond,
                runs.get(0).perSecond,
                runs.get(RUNS - 1).perSecond,
                runs.stream().mapToDouble(Result::worstMiss).max().orElseThrow());
          });
    }
  }

  private static Result fill(YarnConfiguration conf) throws Exception {
    Configurations.capacity(conf, "root.queues=a,b,c,d");
    PERCENTAGES.forEach(
        (queue, percent) ->
            Configurations.capacity(
                conf,
                "root.%s.capacity=%d".formatted(queue, percent),
                "root.%s.user-limit-factor=-1".formatted(queue),
                "root.%s.ordering-policy=fair".formatted(queue)));
    try (MockCluster cluster = new MockCluster(conf)) {
      cluster.addNodes(NODES, MockCluster.size(NODE_GIB, 64));
      List<Master> masters = new ArrayList<>();
      for (int index = 0; index < APPLICATIONS_IN_QUEUE; index++) {
        for (String queue : PERCENTAGES.keySet()) {
          masters.add(cluster.start(queue, "user" + index));
        }
      }
      System.gc();
      askAtOnce(cluster, masters);
      long start = System.nanoTime();
      QueueMetrics all = cluster.scheduler().getRootQueueMetrics();
      // Stock allocation ends with a few hundredths reserved.
      long full = NODES * NODE_GIB * 1024L * 95 / 100;
      // Each node reports once a second, if the machine keeps up.
      for (long beats = 0; all.getAllocatedMB() < full; ) {
        if (beats < (System.nanoTime() - start) * NODES / 1_000_000_000L) {
          cluster.nodes.get((int) (beats++ % NODES)).nodeHeartbeat(true);
        } else {
          Thread.sleep(1);
        }
      }
      double seconds = (System.nanoTime() - start) / 1e9;
      long containers = all.getAllocatedContainers() - masters.size();
      Thread.sleep(2000);
      if (cluster.scheduler() instanceof PolicyScheduler) {
        assertEquals(0, MockCluster.metric("Fallbacks"));
      }
      return new Result(containers, containers / seconds, worstMiss(cluster));
    }
  }

  /** Under the scheduler's lock, so that no application has a head start. */
  private static void askAtOnce(MockCluster cluster, List<Master> masters) throws Exception {
    Lock lock = (Lock) FieldUtils.readField(cluster.scheduler(), "writeLock", true);
    lock.lock();
    try {
      for (int index = 0; index < masters.size(); index++) {
        Resource size = MockCluster.size(1 << index % 3, 1);
        cluster
            .scheduler()
            .allocate(
                masters.get(index).protocol().getApplicationAttemptId(),
                List.of(Master.entry(1, ResourceRequest.ANY, size, 5000)),
                null,
                List.of(),
                null,
                null,
                new ContainerUpdates());
      }
    } finally {
      lock.unlock();
    }
  }

  private static double worstMiss(MockCluster cluster) {
    CapacityScheduler scheduler = (CapacityScheduler) cluster.scheduler();
    double worst = 0;
    for (Map.Entry<String, Integer> queue : PERCENTAGES.entrySet()) {
      long held = scheduler.getQueue(queue.getKey()).getMetrics().getAllocatedMB();
      worst =
          Math.max(worst, Math.abs(held * 100.0 / (NODES * NODE_GIB * 1024L) - queue.getValue()));
    }
    return worst;
  }
}
