package io.schedpolicy.yarn;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.hadoop.util.Time;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainer;
import schedpolicy.v1.PolicyOuterClass.Eviction;
import schedpolicy.v1.PolicyOuterClass.PlanResponse;
import schedpolicy.v1.PolicyOuterClass.Reservation;

/** Carries out evictions as YARN does: the master is warned, and the container is killed later. */
final class Preemptions {
  private record Warning(RMContainer victim, String askId, long killAt) {}

  private final PolicyScheduler scheduler;
  private final Duration waitBeforeKill;
  private final Map<ContainerId, Warning> warnings = new HashMap<>();
  private final EvictionCounts counts;

  Preemptions(PolicyScheduler scheduler, Duration waitBeforeKill) {
    this.scheduler = scheduler;
    this.waitBeforeKill = waitBeforeKill;
    counts = new EvictionCounts(scheduler.getRMContext());
  }

  EvictionCounts counts() {
    return counts;
  }

  /** Counts the victims that have gone since they were warned. */
  void settle() {
    List<RMContainer> gone =
        warnings.values().stream().map(Warning::victim).filter(RMContainer::completed).toList();
    for (RMContainer victim : gone) {
      counts.add(victim);
      warnings.remove(victim.getContainerId());
    }
    counts.forgetEndedApplications();
  }

  Set<ContainerId> warned() {
    return warnings.keySet();
  }

  /** Returns how many containers were killed. */
  int carryOut(Snapshot snapshot, PlanResponse answer) {
    long now = Time.monotonicNow();
    Set<String> promised =
        answer.getReservationsList().stream()
            .filter(Reservation::getPromised)
            // One with no candidate only keeps room for moved containers.
            .filter(reservation -> !reservation.getCandidateId().isEmpty())
            .map(reservation -> snapshot.ask(reservation.getCandidateId()).id())
            .collect(Collectors.toSet());
    settle();
    // A victim is spared if the ask that it would make room for no longer waits for it.
    warnings.values().removeIf(each -> !promised.contains(each.askId));

    List<Warning> due = warnings.values().stream().filter(each -> each.killAt <= now).toList();
    for (Warning warning : due) {
      scheduler.markContainerForKillable(warning.victim);
      counts.add(warning.victim);
      warnings.remove(warning.victim.getContainerId());
    }
    for (Eviction eviction : answer.getEvictionsList()) {
      RMContainer victim = snapshot.container(eviction.getContainerId());
      String askId = snapshot.ask(eviction.getCandidateId()).id();
      scheduler.markContainerForPreemption(victim.getApplicationAttemptId(), victim);
      warnings.put(
          victim.getContainerId(), new Warning(victim, askId, now + waitBeforeKill.toMillis()));
    }
    return due.size();
  }

  void forget() {
    warnings.clear();
  }
}
