package io.schedpolicy.yarn;

import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.AbstractLeafQueue;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.common.fica.FiCaSchedulerApp;
import org.apache.hadoop.yarn.server.scheduler.SchedulerRequestKey;

/** What one application wanted, at one priority and request id, when the snapshot was taken. */
record Ask(FiCaSchedulerApp application, SchedulerRequestKey key, Resource size) {
  /** The start of its candidates' ids. */
  String id() {
    return "%s/%d/%d"
        .formatted(
            application.getApplicationAttemptId(),
            key.getPriority().getPriority(),
            key.getAllocationRequestId());
  }

  int outstanding() {
    return application.getOutstandingAsksCount(key);
  }

  /** Hadoop keeps the count, so that it carries over to stock allocation and back. */
  int missedOffers() {
    return application.getSchedulingOpportunities(key);
  }

  void missOffers(long offers) {
    AbstractLeafQueue queue = application.getCSLeafQueue();
    long enough = Localities.nodeDelay(queue) + Localities.rackDelay(queue);
    for (long left = Math.min(offers, enough - missedOffers()); left > 0; left--) {
      application.addSchedulingOpportunity(key);
    }
  }
}
