package io.schedpolicy.yarn;

import java.io.File;
import java.net.URI;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacitySchedulerConfiguration;
import schedpolicy.v1.PolicyOuterClass.Ground;
import schedpolicy.v1.PolicyOuterClass.Placement;

/** The plug-in's properties in {@code yarn-site.xml}. They are read once, at start. */
record Settings(
    URI server,
    File tlsCa,
    File tlsCertificate,
    File tlsKey,
    Duration timeout,
    Duration interval,
    Placement placement,
    boolean preferLocality,
    Set<String> openEndedTypes,
    List<Ground> grounds,
    Duration minRuntime,
    Duration waitBeforeKill) {

  static final String PREFIX = "yarn.scheduler.schedpolicy.";
  static final String GROUNDS = PREFIX + "preemption.grounds";

  static Settings read(Configuration conf) {
    String server = conf.getTrimmed(PREFIX + "server", "");
    require(
        server.matches("https?://[^/\\s]+:\\d+/?"),
        "server must be http://HOST:PORT or https://HOST:PORT");
    boolean isTls = server.startsWith("https");
    File ca = file(conf, "tls.ca");
    File certificate = file(conf, "tls.cert");
    File key = file(conf, "tls.key");
    require((certificate == null) == (key == null), "tls.cert and tls.key go together");
    require(isTls || (ca == null && key == null), "server must be https:// to use tls.* settings");
    Duration timeout = duration(conf, PREFIX + "timeout", 2000);
    Duration interval = duration(conf, PREFIX + "interval", 100);
    require(timeout.toMillis() > 0, "timeout must be positive");
    require(interval.toMillis() > 0, "interval must be positive");
    return new Settings(
        URI.create(server),
        ca,
        certificate,
        key,
        timeout,
        interval,
        choose(
            "placement",
            conf.getTrimmed(PREFIX + "placement", "spread"),
            Map.of("pack", Placement.PLACEMENT_PACK, "spread", Placement.PLACEMENT_SPREAD)),
        conf.getBoolean(PREFIX + "prefer-locality", false),
        Stream.of(conf.getTrimmedStrings(PREFIX + "open-ended-types", "yarn-service"))
            .map(type -> type.toLowerCase(Locale.ROOT))
            .collect(Collectors.toSet()),
        conf.getTrimmedStringCollection(GROUNDS).stream().map(Settings::ground).toList(),
        duration(conf, PREFIX + "preemption.min-runtime", 0),
        duration(
            conf,
            CapacitySchedulerConfiguration.PREEMPTION_WAIT_TIME_BEFORE_KILL,
            CapacitySchedulerConfiguration.DEFAULT_PREEMPTION_WAIT_TIME_BEFORE_KILL));
  }

  boolean preempts() {
    return !grounds.isEmpty();
  }

  boolean isOpenEnded(String applicationType) {
    return openEndedTypes.contains(applicationType.toLowerCase(Locale.ROOT));
  }

  private static Ground ground(String name) {
    return choose(
        "preemption.grounds",
        name,
        Map.of(
            "guarantee", Ground.GROUND_GUARANTEE,
            "priority", Ground.GROUND_PRIORITY,
            "share", Ground.GROUND_SHARE,
            "move", Ground.GROUND_MOVE));
  }

  private static <T> T choose(String property, String value, Map<String, T> choices) {
    T choice = choices.get(value.toLowerCase(Locale.ROOT));
    require(
        choice != null,
        "%s is \"%s\", not one of %s".formatted(property, value, new TreeSet<>(choices.keySet())));
    return choice;
  }

  private static File file(Configuration conf, String property) {
    String path = conf.getTrimmed(PREFIX + property, "");
    require(path.isEmpty() || new File(path).canRead(), property + ": cannot read " + path);
    return path.isEmpty() ? null : new File(path);
  }

  private static Duration duration(Configuration conf, String property, long defaultMillis) {
    return Duration.ofMillis(conf.getTimeDuration(property, defaultMillis, TimeUnit.MILLISECONDS));
  }

  private static void require(boolean condition, String problem) {
    if (!condition) {
      throw new IllegalArgumentException(PREFIX + problem);
    }
  }
}
