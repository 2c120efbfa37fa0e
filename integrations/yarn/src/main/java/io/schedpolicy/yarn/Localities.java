package io.schedpolicy.yarn;

import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.stream.Stream;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.AbstractLeafQueue;
import schedpolicy.v1.PolicyOuterClass.Locality;

/**
 * YARN counts how many of an ask's containers are wanted on each host and rack, and a candidate has
 * one list of places. So places are dealt out over the containers in turn, each as often as it is
 * wanted, and containers with the same places make one candidate.
 */
final class Localities {
  /** Some of an ask's containers. Its locality names hosts, not yet nodes. */
  record Part(int count, Locality locality) {}

  /** The containers that a place is dealt to. Past the last, it goes on from the first. */
  private record Run(String place, long first, long end) {
    <T> Stream<T> covered(TreeMap<Long, T> parts, int total) {
      return Stream.of(parts.subMap(first, end), parts.headMap(end - total))
          .flatMap(some -> some.values().stream());
    }
  }

  private Localities() {}

  static int nodeDelay(AbstractLeafQueue queue) {
    return Math.max(0, queue.getNodeLocalityDelay());
  }

  static int rackDelay(AbstractLeafQueue queue) {
    return Math.max(0, queue.getRackLocalityAdditionalDelay());
  }

  static List<Part> split(int total, boolean strict, Collection<ResourceRequest> entries) {
    Map<String, Integer> hosts = new TreeMap<>();
    Map<String, Integer> racks = new TreeMap<>();
    for (ResourceRequest entry : entries) {
      String place = entry.getResourceName();
      int count = Math.min(entry.getNumContainers(), total);
      if (count <= 0 || place.isEmpty() || place.equals(ResourceRequest.ANY)) {
        continue;
      }
      if (!place.startsWith("/")) {
        hosts.put(place, count);
      } else if (entry.getRelaxLocality()) {
        // A rack that does not relax locality was only inferred from a host.
        racks.put(place, count);
      }
    }
    List<Run> hostRuns = deal(hosts, total);
    List<Run> rackRuns = deal(racks, total);
    TreeMap<Long, Locality.Builder> byFirst = new TreeMap<>(Map.of(0L, Locality.newBuilder()));
    Stream.concat(hostRuns.stream(), rackRuns.stream())
        .forEach(run -> byFirst.put(run.end % total, Locality.newBuilder()));
    hostRuns.forEach(run -> run.covered(byFirst, total).forEach(part -> part.addNodes(run.place)));
    rackRuns.forEach(run -> run.covered(byFirst, total).forEach(part -> part.addRacks(run.place)));
    List<Part> parts = new ArrayList<>();
    byFirst.forEach(
        (first, locality) -> {
          long end = Objects.requireNonNullElse(byFirst.higherKey(first), (long) total);
          parts.add(new Part((int) (end - first), locality.setStrict(strict).build()));
        });
    return parts;
  }

  private static List<Run> deal(Map<String, Integer> counts, int total) {
    List<Run> runs = new ArrayList<>();
    long next = 0;
    for (Map.Entry<String, Integer> place : counts.entrySet()) {
      runs.add(new Run(place.getKey(), next, next + place.getValue()));
      next = (next + place.getValue()) % total;
    }
    return runs;
  }
}
