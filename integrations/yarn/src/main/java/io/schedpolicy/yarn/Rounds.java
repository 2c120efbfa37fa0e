package io.schedpolicy.yarn;

import java.io.IOException;
import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.hadoop.util.Daemon;
import org.apache.hadoop.util.Time;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import schedpolicy.v1.PolicyOuterClass.Pending;
import schedpolicy.v1.PolicyOuterClass.PlanRequest;
import schedpolicy.v1.PolicyOuterClass.PlanResponse;
import schedpolicy.v1.PolicyOuterClass.Reason;
import schedpolicy.v1.PolicyOuterClass.Reservation;

/** The thread that runs round after round, and hands over to stock allocation when they fail. */
final class Rounds {
  private static final Logger LOG = LoggerFactory.getLogger(Rounds.class);
  private static final Duration REFRESH_LIMITS_EVERY = Duration.ofSeconds(1);
  private static final Duration TRY_AGAIN_EVERY = Duration.ofSeconds(1);

  private final PolicyScheduler scheduler;
  private final Settings settings;
  private final PolicyClient client;
  private final Thread thread = new Daemon(this::run);
  private final Diagnostics diagnostics;
  private final Preemptions preemptions;
  private final Set<String> logged = new HashSet<>();
  private PolicyMetrics metrics;
  private List<Reservation> reservations = List.of();
  private long lastGoodRound;
  private long lastRefresh;
  private volatile boolean isStopped;
  private volatile boolean isPlanInCharge = true;
  private volatile boolean hasWorkForStock;

  Rounds(PolicyScheduler scheduler, Settings settings) throws IOException {
    this.scheduler = scheduler;
    this.settings = settings;
    client = new PolicyClient(settings);
    diagnostics = new Diagnostics(scheduler.getRMContext());
    preemptions = new Preemptions(scheduler, settings.waitBeforeKill());
  }

  void start() {
    metrics = PolicyMetrics.register();
    metrics.planInCharge.set(1);
    lastGoodRound = Time.monotonicNow();
    thread.setName("schedpolicy rounds");
    thread.start();
    LOG.info("Plan at {} allocates the default partition", settings.server());
  }

  void stop() throws InterruptedException {
    isStopped = true;
    thread.interrupt();
    thread.join();
    client.close();
    PolicyMetrics.unregister();
  }

  boolean isPlanInCharge() {
    return isPlanInCharge;
  }

  boolean hasWorkForStock() {
    return hasWorkForStock;
  }

  private void run() {
    try {
      while (!isStopped) {
        Thread.sleep(attemptRound().toMillis());
      }
    } catch (InterruptedException stopped) {
      Thread.currentThread().interrupt();
    } finally {
      isPlanInCharge = isStopped;
    }
  }

  /** Returns how long to wait before the next. */
  private Duration attemptRound() {
    long start = Time.monotonicNow();
    try {
      boolean hasMoreToDo = !scheduler.isRecovering() && round();
      lastGoodRound = Time.monotonicNow();
      // Rounds that change nothing take at most half of the time.
      Duration took = Duration.ofMillis(lastGoodRound - start);
      return hasMoreToDo ? Duration.ZERO : longer(settings.interval(), took);
    } catch (IOException | RuntimeException | LinkageError failure) {
      return isStopped ? Duration.ZERO : recoverFrom(failure);
    }
  }

  /** Returns whether another round should follow at once. */
  private boolean round() throws IOException {
    if (isPlanInCharge && Time.monotonicNow() - lastRefresh >= REFRESH_LIMITS_EVERY.toMillis()) {
      scheduler.refreshQueueLimits();
      lastRefresh = Time.monotonicNow();
    }
    final long offers = scheduler.takeHeartbeats();
    preemptions.settle();
    // A moved container's room is kept for a while, even if nobody waits meanwhile.
    boolean hasMoves = reservations.stream().anyMatch(each -> each.getMovesCount() > 0);
    Snapshot snapshot =
        scheduler.withReadLock(() -> new Snapshot(scheduler, settings, preemptions, hasMoves));
    hasWorkForStock = snapshot.hasWorkForStock();
    snapshot.leftToStock().forEach(kind -> logOnce("Left to stock allocation: " + kind));

    boolean isIdle = isPlanInCharge && !snapshot.hasCandidates() && !hasMoves;
    PlanResponse answer = isIdle ? PlanResponse.getDefaultInstance() : call(snapshot);
    if (!isPlanInCharge) {
      // Stock allocation went on meanwhile, so this answer only shows that the service is back.
      LOG.info("Plan is in charge again");
      setPlanInCharge(true);
      return true;
    }
    reservations = answer.getReservationsList();
    answer.getWarningsList().forEach(this::logOnce);
    final boolean freedNodes = snapshot.dropStockReservations();
    int granted = new Commit(scheduler, snapshot).all(answer.getGrantsList());
    metrics.grants.incr(granted);
    metrics.refusedCommits.incr(answer.getGrantsCount() - granted);
    metrics.preemptedContainers.incr(preemptions.carryOut(snapshot, answer));
    countMissedOffers(snapshot, answer, offers);
    diagnostics.show(snapshot, answer.getPendingList());
    return granted > 0 || freedNodes;
  }

  private PlanResponse call(Snapshot snapshot) throws IOException {
    PlanRequest request = snapshot.request(reservations);
    long start = Time.monotonicNow();
    PlanResponse answer = client.plan(request);
    metrics.call.add(Time.monotonicNow() - start);
    metrics.rounds.incr();
    return answer;
  }

  private static void countMissedOffers(Snapshot snapshot, PlanResponse answer, long offers) {
    answer.getPendingList().stream()
        .filter(Rounds::waitsForLocality)
        .map(pending -> snapshot.ask(pending.getCandidateId()))
        .distinct()
        .forEach(ask -> ask.missOffers(offers));
  }

  private static boolean waitsForLocality(Pending pending) {
    return pending.getReason() == Reason.REASON_WAITING_FOR_LOCALITY
        || pending.getNodesList().stream()
            .anyMatch(nodes -> nodes.getReason() == Reason.REASON_WAITING_FOR_LOCALITY);
  }

  private Duration recoverFrom(Throwable failure) {
    metrics.failedRounds.incr();
    Duration wait = longer(PolicyClient.retryHint(failure), settings.interval());
    long withoutAnswer = Time.monotonicNow() - lastGoodRound + wait.toMillis();
    if (isPlanInCharge && withoutAnswer >= settings.timeout().toMillis()) {
      LOG.warn("Stock allocation takes over until Plan answers again", failure);
      metrics.fallbacks.incr();
      setPlanInCharge(false);
      reservations = List.of();
      preemptions.forget();
      diagnostics.clear();
    }
    return isPlanInCharge ? wait : longer(wait, TRY_AGAIN_EVERY);
  }

  private void setPlanInCharge(boolean inCharge) {
    isPlanInCharge = inCharge;
    metrics.planInCharge.set(inCharge ? 1 : 0);
  }

  /** Numbers are left out of the comparison, or a growing cluster would repeat its warnings. */
  private void logOnce(String message) {
    if (logged.add(message.replaceAll("\\d+", ""))) {
      LOG.warn(message);
    }
  }

  private static Duration longer(Duration one, Duration other) {
    return one.compareTo(other) >= 0 ? one : other;
  }
}
