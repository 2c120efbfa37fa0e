package io.schedpolicy.yarn;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.AbstractLeafQueue;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.SchedulingMode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.UsersManager;
import org.apache.hadoop.yarn.util.resource.DominantResourceCalculator;
import org.apache.hadoop.yarn.util.resource.ResourceCalculator;
import org.apache.hadoop.yarn.util.resource.Resources;
import schedpolicy.v1.PolicyOuterClass.ResourceCaps;
import schedpolicy.v1.PolicyOuterClass.UserLimit;

/** Hadoop's user limits as plain amounts. A commit enforces them, so Plan must know them. */
final class UserLimits {
  private final ResourceCalculator calculator;
  private final Resource cluster;
  private final Resource capacity;

  UserLimits(PolicyScheduler scheduler) {
    calculator = scheduler.getResourceCalculator();
    cluster = scheduler.getClusterResource();
    capacity = scheduler.partitionCapacity();
  }

  /** One for each user that has an ask. */
  List<UserLimit> of(AbstractLeafQueue queue, List<Ask> asks) {
    Map<String, List<Resource>> sizes = new HashMap<>();
    for (Ask ask : asks) {
      sizes.computeIfAbsent(ask.application().getUser(), user -> new ArrayList<>()).add(ask.size());
    }
    List<UserLimit> limits = new ArrayList<>();
    sizes.forEach(
        (name, asked) -> {
          UsersManager.User user = queue.getUser(name);
          if (user != null) {
            ResourceCaps most = Amounts.caps(most(queue, user, asked), capacity);
            limits.add(UserLimit.newBuilder().setUser(name).setMaximum(most).build());
          }
        });
    return limits;
  }

  /** YARN refuses only a user that is already over its limit, so one container may pass it. */
  private Resource most(AbstractLeafQueue queue, UsersManager.User user, List<Resource> asked) {
    Resource limit =
        queue.getResourceLimitForActiveUsers(
            user.getUserName(),
            cluster,
            PolicyScheduler.PARTITION,
            SchedulingMode.RESPECT_PARTITION_EXCLUSIVITY);
    Resource used = user.getUsed(PolicyScheduler.PARTITION);
    if (Resources.greaterThan(calculator, cluster, used, limit)) {
      return Resources.none();
    }
    boolean sharesWithOthers =
        queue.getAbstractUsersManager().getNumActiveUsers() > 1
            && queue.getUserLimit() * user.getWeight() < 100;
    Resource reach = inEveryResource(sharesWithOthers ? limit : ceiling(queue, user));
    Resource smallest = asked.stream().reduce(Resources::componentwiseMin).orElseThrow();
    Resource largest = asked.stream().reduce(Resources::componentwiseMax).orElseThrow();
    return Resources.componentwiseMax(Resources.add(reach, smallest), Resources.add(used, largest));
  }

  /**
   * Past the guarantee, Hadoop's limit stays one minimum allocation ahead of what is held, until it
   * gets here. Sending that limit would allow only a container or two in each round.
   */
  private Resource ceiling(AbstractLeafQueue queue, UsersManager.User user) {
    Resource guarantee = queue.getEffectiveCapacity(PolicyScheduler.PARTITION);
    Resource step = queue.getMinimumAllocation();
    Resource ceiling =
        queue.getUserLimitFactor() == -1 || Resources.isNone(guarantee)
            ? queue.getEffectiveMaxCapacity(PolicyScheduler.PARTITION)
            : Resources.multiplyAndRoundDown(
                Resources.max(calculator, capacity, guarantee, step), queue.getUserLimitFactor());
    Resource rounded = Resources.roundUp(calculator, ceiling, step);
    return Resources.multiplyAndNormalizeDown(calculator, rounded, user.getWeight(), step);
  }

  /** Dominant compares largest shares, so every resource may rise to the limit's largest. */
  private Resource inEveryResource(Resource limit) {
    if (!(calculator instanceof DominantResourceCalculator)) {
      return limit;
    }
    Resource scaled = Resources.clone(limit);
    int types = cluster.getResources().length;
    for (int from = 0; from < types; from++) {
      long all = Amounts.value(cluster, from);
      for (int to = 0; to < types && all > 0; to++) {
        long alike = Math.min(Amounts.value(limit, from), all) * Amounts.value(cluster, to) / all;
        scaled.setResourceValue(to, Math.max(Amounts.value(scaled, to), alike));
      }
    }
    return scaled;
  }
}
