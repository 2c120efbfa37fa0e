package io.schedpolicy.yarn;

import java.util.HashMap;
import java.util.Map;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.server.resourcemanager.RMContext;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainer;

/**
 * How often each application's containers have been evicted. Hadoop's own counts leave out those
 * that a master gives up when it is warned.
 */
final class EvictionCounts {
  private final RMContext context;
  private final Map<ApplicationId, Integer> ofMasters = new HashMap<>();
  private final Map<ApplicationId, Integer> ofOthers = new HashMap<>();

  EvictionCounts(RMContext context) {
    this.context = context;
  }

  void add(RMContainer victim) {
    Map<ApplicationId, Integer> counts = victim.isAMContainer() ? ofMasters : ofOthers;
    counts.merge(victim.getApplicationAttemptId().getApplicationId(), 1, Integer::sum);
  }

  int ofMaster(ApplicationId application) {
    return ofMasters.getOrDefault(application, 0);
  }

  /**
   * Nothing ties an ask to the container that it replaces. So evictions are spread over all the
   * containers that the application has had and not lost, and those that it {@code asksFor}.
   */
  int ofEachOther(RMApp application, long asksFor) {
    int evicted = ofOthers.getOrDefault(application.getApplicationId(), 0);
    if (evicted == 0) {
      return 0;
    }
    long allocated =
        application.getAppAttempts().values().stream()
            .mapToLong(attempt -> attempt.getRMAppAttemptMetrics().getTotalAllocatedContainers())
            .map(withMaster -> Math.max(0, withMaster - 1))
            .sum();
    return (int) (evicted / Math.max(1, allocated - evicted + asksFor));
  }

  void forgetEndedApplications() {
    ofMasters.keySet().removeIf(this::hasEnded);
    ofOthers.keySet().removeIf(this::hasEnded);
  }

  private boolean hasEnded(ApplicationId id) {
    RMApp application = context.getRMApps().get(id);
    return application == null || application.isAppInCompletedStates();
  }
}
