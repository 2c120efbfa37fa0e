package io.schedpolicy.yarn;

import java.util.List;
import org.apache.hadoop.net.AbstractDNSToSwitchMapping;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacityScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacitySchedulerConfiguration;
import org.apache.hadoop.yarn.util.resource.DominantResourceCalculator;

/** A ResourceManager's properties, built up for a test. */
final class Configurations {
  private Configurations() {}

  /** Stock, with one queue {@code a}, and every port on loopback. */
  static YarnConfiguration stock() {
    YarnConfiguration conf = new YarnConfiguration();
    conf.set(YarnConfiguration.RM_HOSTNAME, "127.0.0.1");
    conf.set(YarnConfiguration.RM_SCHEDULER, CapacityScheduler.class.getName());
    conf.setBoolean("hadoop.security.token.service.use_ip", false);
    conf.set("net.topology.node.switch.mapping.impl", Racks.class.getName());
    // Mock nodes report only when a test lets them.
    conf.set(YarnConfiguration.SCHEDULER_SKIP_NODE_MULTIPLIER, "600");
    // Hadoop's default, which its test jar turns off.
    capacity(conf, "schedule-asynchronously.enable=true");
    capacity(conf, "root.queues=a", "root.a.capacity=100", "maximum-am-resource-percent=1");
    return conf;
  }

  static YarnConfiguration withPlugIn(Service service) {
    return plugIn(stock(), service);
  }

  /** The two settings. */
  static YarnConfiguration plugIn(YarnConfiguration conf, Service service) {
    conf.set(YarnConfiguration.RM_SCHEDULER, "io.schedpolicy.yarn.PolicyScheduler");
    conf.set("yarn.scheduler.schedpolicy.server", "http://" + service.address());
    return conf;
  }

  /** Sets KEY=VALUE pairs of {@code capacity-scheduler.xml}. */
  static YarnConfiguration capacity(YarnConfiguration conf, String... pairs) {
    for (String pair : pairs) {
      String[] parts = pair.split("=", 2);
      conf.set(CapacitySchedulerConfiguration.PREFIX + parts[0], parts[1]);
    }
    return conf;
  }

  /** Queues {@code a} and {@code b}, in which one user may take the whole cluster. */
  static YarnConfiguration twoQueues(YarnConfiguration conf, String first, String second) {
    return capacity(
        conf,
        "root.queues=a,b",
        "root.a.capacity=" + first,
        "root.b.capacity=" + second,
        "root.a.user-limit-factor=-1",
        "root.b.user-limit-factor=-1");
  }

  static YarnConfiguration dominant(YarnConfiguration conf) {
    return capacity(conf, "resource-calculator=" + DominantResourceCalculator.class.getName());
  }

  /** Hosts are loopback addresses, and 127.0.R.N is in the rack /rackR. */
  public static final class Racks extends AbstractDNSToSwitchMapping {
    @Override
    public List<String> resolve(List<String> hosts) {
      return hosts.stream().map(Racks::of).toList();
    }

    static String of(String host) {
      return host.startsWith("127.") ? "/rack" + host.split("\\.")[2] : "/rack0";
    }

    @Override
    public void reloadCachedMappings() {}

    @Override
    public void reloadCachedMappings(List<String> hosts) {}
  }
}
