package io.schedpolicy.yarn;

import java.util.Optional;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerNode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.activities.DiagnosticsCollector;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.SchedulingMode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.placement.LocalityAppPlacementAllocator;

/**
 * An ordinary resource request. It hides from stock allocation while Plan is in charge of it, so
 * that stock allocation can serve other kinds of request on the same nodes.
 */
public final class PlannedAsk<N extends SchedulerNode> extends LocalityAppPlacementAllocator<N> {
  /** Whether Plan is asked about it. A change to a running container is left to Hadoop. */
  boolean isPlanned() {
    return PolicyScheduler.PARTITION.equals(getPrimaryRequestedNodePartition())
        && schedulerRequestKey.getContainerToUpdate() == null;
  }

  @Override
  public boolean precheckNode(
      SchedulerNode node, SchedulingMode mode, Optional<DiagnosticsCollector> diagnostics) {
    boolean isHidden =
        isPlanned()
            && PolicyScheduler.PARTITION.equals(node.getPartition())
            && rmContext.getScheduler() instanceof PolicyScheduler scheduler
            && scheduler.isPlanInCharge();
    return !isHidden && super.precheckNode(node, mode, diagnostics);
  }
}
