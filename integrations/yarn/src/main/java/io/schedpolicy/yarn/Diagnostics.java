package io.schedpolicy.yarn;

import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.server.resourcemanager.RMContext;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttempt;
import schedpolicy.v1.PolicyOuterClass.Pending;

/** Puts Plan's reason in the diagnostics of each application that waits, and takes it out again. */
final class Diagnostics {
  private final RMContext context;
  private Map<ApplicationAttemptId, String> shown = Map.of();

  Diagnostics(RMContext context) {
    this.context = context;
  }

  void show(Snapshot snapshot, List<Pending> pending) {
    Function<Pending, Ask> askOf = each -> snapshot.ask(each.getCandidateId());
    Map<ApplicationAttemptId, List<Pending>> byAttempt =
        pending.stream()
            .collect(
                Collectors.groupingBy(
                    each -> askOf.apply(each).application().getApplicationAttemptId()));
    Map<ApplicationAttemptId, String> messages = new HashMap<>();
    byAttempt.forEach(
        (attempt, waiting) -> {
          Pending first =
              Collections.min(waiting, Comparator.comparing(each -> askOf.apply(each).key()));
          long count = waiting.stream().map(askOf).distinct().mapToLong(Ask::outstanding).sum();
          messages.put(attempt, describe(count, askOf.apply(first), first));
        });
    replaceWith(messages);
  }

  void clear() {
    replaceWith(Map.of());
  }

  private static String describe(long count, Ask ask, Pending first) {
    String reason = first.getReason().name().replace("REASON_", "").replace('_', ' ');
    String why =
        first.getSummary().isEmpty()
            ? (reason.toLowerCase(Locale.ROOT) + " " + first.getSubject()).strip()
            : first.getSummary();
    return "schedpolicy: %s. Next is %s: %s.%s"
        .formatted(
            count == 1 ? "1 container waits" : count + " containers wait",
            ask.size(),
            why,
            first.getNeverFits() ? " It would not fit even if the cluster were empty." : "");
  }

  private void replaceWith(Map<ApplicationAttemptId, String> messages) {
    shown.forEach(
        (id, message) -> {
          RMAppAttempt attempt = messages.containsKey(id) ? null : attempt(id);
          if (attempt != null && message.equals(attempt.getDiagnostics())) {
            attempt.updateAMLaunchDiagnostics(null);
          }
        });
    messages.forEach(
        (id, message) -> {
          RMAppAttempt attempt = attempt(id);
          if (attempt != null) {
            attempt.updateAMLaunchDiagnostics(message);
          }
        });
    shown = messages;
  }

  private RMAppAttempt attempt(ApplicationAttemptId id) {
    RMApp application = context.getRMApps().get(id.getApplicationId());
    return application == null ? null : application.getRMAppAttempt(id);
  }
}
