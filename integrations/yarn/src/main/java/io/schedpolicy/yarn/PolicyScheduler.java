package io.schedpolicy.yarn;

import java.io.IOException;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Supplier;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.resourcemanager.RMContext;
import org.apache.hadoop.yarn.server.resourcemanager.monitor.capacity.ProportionalCapacityPreemptionPolicy;
import org.apache.hadoop.yarn.server.resourcemanager.nodelabels.RMNodeLabelsManager;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.ResourceLimits;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacitySchedulerConfiguration;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.SwitchableCapacityScheduler;

/** The Capacity Scheduler, with the default partition allocated by schedpolicy's {@code Plan}. */
public final class PolicyScheduler extends SwitchableCapacityScheduler {
  /** The partition of the nodes that have no label. */
  static final String PARTITION = RMNodeLabelsManager.NO_LABEL;

  private final AtomicLong heartbeats = new AtomicLong();
  private Rounds rounds;

  @Override
  public void serviceInit(Configuration conf) throws Exception {
    refuseStockPreemption(conf);
    Settings settings = Settings.read(conf);
    Configuration shared = getRMContext().getYarnConfiguration();
    if (shared.getTrimmed(YarnConfiguration.APPLICATION_PLACEMENT_TYPE_CLASS, "").isEmpty()) {
      shared.set(YarnConfiguration.APPLICATION_PLACEMENT_TYPE_CLASS, PlannedAsk.class.getName());
    }
    super.serviceInit(conf);
    if (settings.preempts() && getConfiguration().getLazyPreemptionEnabled()) {
      throw new IllegalArgumentException(
          "lazy preemption kills only inside stock allocation: set "
              + CapacitySchedulerConfiguration.LAZY_PREEMPTION_ENABLED
              + " to false");
    }
    rounds = new Rounds(this, settings);
  }

  @Override
  public void reinitialize(Configuration conf, RMContext context, boolean validation)
      throws IOException {
    refuseStockPreemption(conf);
    super.reinitialize(conf, context, validation);
  }

  /** The monitor has its own idea of shares, so it would undo what Plan grants, without end. */
  private static void refuseStockPreemption(Configuration conf) {
    String monitor = ProportionalCapacityPreemptionPolicy.class.getName();
    if (conf.getBoolean(YarnConfiguration.RM_SCHEDULER_ENABLE_MONITORS, false)
        && conf.getTrimmedStringCollection(YarnConfiguration.RM_SCHEDULER_MONITOR_POLICIES)
            .contains(monitor)) {
      throw new IllegalArgumentException(
          "cannot run beside the stock preemption monitor: take %s out of %s, and set %s"
              .formatted(
                  monitor, YarnConfiguration.RM_SCHEDULER_MONITOR_POLICIES, Settings.GROUNDS));
    }
  }

  @Override
  public void serviceStart() throws Exception {
    super.serviceStart();
    rounds.start();
  }

  @Override
  public void serviceStop() throws Exception {
    if (rounds != null) {
      rounds.stop();
    }
    super.serviceStop();
  }

  @Override
  protected void nodeUpdate(RMNode node) {
    heartbeats.incrementAndGet();
    super.nodeUpdate(node);
  }

  @Override
  protected boolean allocatesIn(String partition) {
    return !PARTITION.equals(partition) || !isPlanInCharge() || rounds.hasWorkForStock();
  }

  boolean isPlanInCharge() {
    return rounds.isPlanInCharge();
  }

  /** Node heartbeats since the last call. Each is an offer in stock allocation. */
  long takeHeartbeats() {
    return heartbeats.getAndSet(0);
  }

  /** Recovered containers are not on the books until their nodes have registered again. */
  boolean isRecovering() {
    return rmContext.isWorkPreservingRecoveryEnabled()
        && !rmContext.isSchedulerReadyForAllocatingContainers();
  }

  Resource partitionCapacity() {
    return rmContext.getNodeLabelManager().getResourceByLabel(PARTITION, getClusterResource());
  }

  <T> T withReadLock(Supplier<T> work) {
    readLock.lock();
    try {
      return work.get();
    } finally {
      readLock.unlock();
    }
  }

  void withWriteLock(Runnable work) {
    writeLock.lock();
    try {
      work.run();
    } finally {
      writeLock.unlock();
    }
  }

  /** Masters' headroom and limits rest on figures that stock allocation refreshes as it goes. */
  void refreshQueueLimits() {
    withWriteLock(
        () -> {
          Resource cluster = getClusterResource();
          getRootQueue().updateClusterResource(cluster, new ResourceLimits(cluster));
        });
  }
}
