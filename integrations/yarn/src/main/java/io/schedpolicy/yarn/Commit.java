package io.schedpolicy.yarn;

import java.util.List;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainer;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.NodeType;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.SchedulingMode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.common.ContainerAllocationProposal;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.common.ResourceCommitRequest;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.common.SchedulerContainer;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.common.fica.FiCaSchedulerApp;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.common.fica.FiCaSchedulerNode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.placement.AppPlacementAllocator;
import org.apache.hadoop.yarn.server.utils.BuilderUtils;
import org.apache.hadoop.yarn.util.resource.Resources;
import schedpolicy.v1.PolicyOuterClass.Grant;

/** Turns grants into containers. One that no longer holds is dropped, and asked for again. */
final class Commit {
  /** Heartbeats need the lock too. */
  private static final int GRANTS_FOR_EACH_LOCK = 100;

  private static final SchedulingMode MODE = SchedulingMode.RESPECT_PARTITION_EXCLUSIVITY;

  private final PolicyScheduler scheduler;
  private final Snapshot snapshot;
  private int committed;

  Commit(PolicyScheduler scheduler, Snapshot snapshot) {
    this.scheduler = scheduler;
    this.snapshot = snapshot;
  }

  /** Returns how many were committed. */
  int all(List<Grant> grants) {
    for (int first = 0; first < grants.size(); first += GRANTS_FOR_EACH_LOCK) {
      List<Grant> some =
          grants.subList(first, Math.min(first + GRANTS_FOR_EACH_LOCK, grants.size()));
      scheduler.withWriteLock(() -> some.forEach(this::commit));
    }
    return committed;
  }

  private void commit(Grant grant) {
    Ask ask = snapshot.ask(grant.getCandidateId());
    FiCaSchedulerNode node = snapshot.node(grant.getNode());
    FiCaSchedulerApp application = ask.application();
    AppPlacementAllocator<?> allocator = application.getAppPlacementAllocator(ask.key());
    if (!(allocator instanceof PlannedAsk<?> current) || !stillHolds(ask, current, node)) {
      return;
    }
    NodeType type = localityOn(node, current);
    Container container =
        BuilderUtils.newContainer(
            null,
            node.getNodeID(),
            node.getHttpAddress(),
            Resources.clone(ask.size()),
            ask.key().getPriority(),
            null,
            ask.key().getAllocationRequestId());
    RMContainer proposed = type == null ? null : application.allocate(node, ask.key(), container);
    if (proposed == null) {
      return;
    }
    var placed = new SchedulerContainer<>(application, node, proposed, node.getPartition(), true);
    NodeType wanted = current.getUniqueLocationAsks() > 1 ? NodeType.NODE_LOCAL : type;
    var proposal =
        new ContainerAllocationProposal<>(placed, null, null, type, wanted, MODE, ask.size());
    // tryCommit subtracts this, whatever the outcome.
    application.incUnconfirmedRes(ask.size());
    var request = new ResourceCommitRequest<>(List.of(proposal), null, null);
    if (scheduler.tryCommit(scheduler.getClusterResource(), request, true)) {
      committed++;
      if (type == NodeType.NODE_LOCAL
          || type == NodeType.RACK_LOCAL
              && application.getCSLeafQueue().getRackLocalityFullReset()) {
        application.resetSchedulingOpportunities(ask.key());
      }
    }
  }

  /** What may have changed during the call, and {@code tryCommit} does not check. */
  private boolean stillHolds(Ask ask, PlannedAsk<?> current, FiCaSchedulerNode node) {
    FiCaSchedulerApp application = ask.application();
    return scheduler.getNode(node.getNodeID()) == node
        && node.getPartition().equals(PolicyScheduler.PARTITION)
        && Snapshot.isOpen(node, scheduler)
        && current.isPlanned()
        && ask.size().equals(current.getPendingAsk(ResourceRequest.ANY).getPerAllocationResource())
        && !application.isPlaceBlacklisted(node.getNodeName())
        && !application.isPlaceBlacklisted(node.getRackName());
  }

  /** Decides which of the ask's counts go down. Null if the ask does not allow this node. */
  private static NodeType localityOn(FiCaSchedulerNode node, PlannedAsk<?> ask) {
    if (ask.canAllocate(NodeType.NODE_LOCAL, node)) {
      return NodeType.NODE_LOCAL;
    }
    if (ask.canAllocate(NodeType.RACK_LOCAL, node)) {
      return ask.canDelayTo(node.getRackName()) ? NodeType.RACK_LOCAL : null;
    }
    return ask.canDelayTo(ResourceRequest.ANY) ? NodeType.OFF_SWITCH : null;
  }
}
