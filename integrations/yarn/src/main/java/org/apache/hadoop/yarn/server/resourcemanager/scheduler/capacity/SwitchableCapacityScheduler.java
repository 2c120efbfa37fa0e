package org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity;

import org.apache.hadoop.yarn.server.resourcemanager.scheduler.common.fica.FiCaSchedulerNode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.placement.CandidateNodeSet;

/**
 * A Capacity Scheduler whose own allocation can be switched off. It is in Hadoop's package because
 * the one method that all allocation passes through is package-private.
 */
public abstract class SwitchableCapacityScheduler extends CapacityScheduler {
  /** Whether stock allocation should look for work on this partition's nodes now. */
  protected abstract boolean allocatesIn(String partition);

  @Override
  CSAssignment allocateContainersToNode(
      CandidateNodeSet<FiCaSchedulerNode> candidates, boolean withNodeHeartbeat) {
    return allocatesIn(candidates.getPartition())
        ? super.allocateContainersToNode(candidates, withNodeHeartbeat)
        : null;
  }
}
