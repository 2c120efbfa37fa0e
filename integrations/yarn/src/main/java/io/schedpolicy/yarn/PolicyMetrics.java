package io.schedpolicy.yarn;

import org.apache.hadoop.metrics2.annotation.Metric;
import org.apache.hadoop.metrics2.annotation.Metrics;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.metrics2.lib.MutableCounterLong;
import org.apache.hadoop.metrics2.lib.MutableGaugeInt;
import org.apache.hadoop.metrics2.lib.MutableRate;

/** The source {@code SchedPolicy} of the ResourceManager's metrics. */
@Metrics(name = PolicyMetrics.NAME, about = "Allocation by schedpolicy", context = "yarn")
final class PolicyMetrics {
  static final String NAME = "SchedPolicy";

  @Metric("Rounds that Plan answered")
  MutableCounterLong rounds;

  @Metric("Rounds that failed")
  MutableCounterLong failedRounds;

  @Metric("Containers that Plan granted and YARN committed")
  MutableCounterLong grants;

  @Metric("Grants that no longer held when they were committed")
  MutableCounterLong refusedCommits;

  @Metric("Times that stock allocation took over")
  MutableCounterLong fallbacks;

  @Metric("Containers killed by preemption")
  MutableCounterLong preemptedContainers;

  @Metric("1 while Plan allocates, 0 while stock allocation does")
  MutableGaugeInt planInCharge;

  @Metric("Calls of Plan, in milliseconds")
  MutableRate call;

  static PolicyMetrics register() {
    return DefaultMetricsSystem.instance().register(new PolicyMetrics());
  }

  /** A ResourceManager that becomes active again makes a new scheduler. */
  static void unregister() {
    DefaultMetricsSystem.instance().unregisterSource(NAME);
  }
}
