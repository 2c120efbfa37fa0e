package io.schedpolicy.yarn;

import com.google.protobuf.Timestamp;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceInformation;
import schedpolicy.v1.PolicyOuterClass;
import schedpolicy.v1.PolicyOuterClass.ResourceCaps;

/** Hadoop's resources in the service's units. Custom types keep the ResourceManager's unit. */
final class Amounts {
  private static final int MEMORY = 0;
  private static final int VCORES = 1;

  private Amounts() {}

  static PolicyOuterClass.Resources of(Resource resource) {
    PolicyOuterClass.Resources.Builder amounts =
        PolicyOuterClass.Resources.newBuilder()
            .setMemoryBytes(Math.max(0, resource.getMemorySize()) << 20)
            .setCpuMillis(Math.max(0, resource.getVirtualCores()) * 1000L);
    ResourceInformation[] types = resource.getResources();
    for (int type = VCORES + 1; type < types.length; type++) {
      if (types[type].getValue() > 0) {
        amounts.putExtended(types[type].getName(), types[type].getValue());
      }
    }
    return amounts.build();
  }

  /** The parts of a limit that are below the capacity. The others limit nothing. */
  static ResourceCaps caps(Resource limit, Resource capacity) {
    ResourceCaps.Builder caps = ResourceCaps.newBuilder();
    for (int type = 0; type < capacity.getResources().length; type++) {
      long most = Math.max(0, value(limit, type));
      if (most < value(capacity, type)) {
        switch (type) {
          case MEMORY -> caps.setMemoryBytes(most << 20);
          case VCORES -> caps.setCpuMillis(most * 1000);
          default -> caps.putExtended(capacity.getResourceInformation(type).getName(), most);
        }
      }
    }
    return caps.build();
  }

  static long value(Resource resource, int type) {
    return resource.getResourceInformation(type).getValue();
  }

  static Timestamp time(long millis) {
    return Timestamp.newBuilder()
        .setSeconds(millis / 1000)
        .setNanos((int) (millis % 1000) * 1_000_000)
        .build();
  }
}
