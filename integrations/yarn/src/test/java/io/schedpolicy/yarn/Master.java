package io.schedpolicy.yarn;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateRequest;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceBlacklistRequest;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.server.resourcemanager.MockAM;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainer;

/** A running application's mock master. */
record Master(MockCluster cluster, RMApp application, MockAM protocol) {
  static ResourceRequest entry(int priority, String place, Resource size, int count) {
    return ResourceRequest.newInstance(Priority.newInstance(priority), place, size, count);
  }

  Master ask(int count, Resource size) throws Exception {
    return ask(List.of(entry(1, ResourceRequest.ANY, size, count)));
  }

  Master ask(List<ResourceRequest> entries) throws Exception {
    protocol.allocate(entries, List.of());
    return this;
  }

  /** The entries that Hadoop's client makes for one container on each of these hosts. */
  static List<ResourceRequest> onHosts(int priority, boolean strict, String... hosts) {
    Map<String, Integer> counts = new HashMap<>();
    for (String host : hosts) {
      for (String place : List.of(host, Configurations.Racks.of(host), ResourceRequest.ANY)) {
        counts.merge(place, 1, Integer::sum);
      }
    }
    List<ResourceRequest> entries = new ArrayList<>();
    counts.forEach(
        (place, count) -> {
          ResourceRequest entry = entry(priority, place, MockCluster.size(1, 1), count);
          entry.setRelaxLocality(!strict || place.startsWith("127."));
          entries.add(entry);
        });
    return entries;
  }

  void blacklist(List<String> additions, List<String> removals) throws Exception {
    ResourceBlacklistRequest change = ResourceBlacklistRequest.newInstance(additions, removals);
    protocol.allocate(AllocateRequest.newInstance(0, 0, List.of(), List.of(), change));
  }

  /** Oldest first, without the master's own. */
  List<RMContainer> containers() {
    return cluster
        .scheduler()
        .getApplicationAttempt(protocol.getApplicationAttemptId())
        .getLiveContainers()
        .stream()
        .filter(container -> !container.isAMContainer())
        .sorted(Comparator.comparing(RMContainer::getContainerId))
        .toList();
  }

  /** Gives up its oldest containers. */
  void release(int count) throws Exception {
    // Only containers that it has been told of can be released.
    protocol.doHeartbeat();
    var oldest = containers().stream().limit(count).map(RMContainer::getContainerId);
    protocol.allocate(List.of(), oldest.toList());
  }

  int count() {
    return containers().size();
  }

  List<String> hosts() {
    return containers().stream().map(each -> each.getAllocatedNode().getHost()).toList();
  }

  void awaitCount(int count) throws Exception {
    cluster.await(count + " containers", () -> count() >= count);
    assertEquals(count, count());
  }

  String diagnostics() {
    return application.getDiagnostics().toString();
  }
}
