package io.schedpolicy.yarn;

import java.util.List;
import java.util.Map;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.junit.jupiter.api.Test;

/** Apart from the others, because the REST API keeps the first resource types that its JVM saw. */
class GpuImportTest {
  @Test
  void capacityInWeightsWithGpus() throws Exception {
    var conf =
        Prediction.conf(
            "root.queues=a,b,c",
            "root.a.capacity=3w",
            "root.b.capacity=1w",
            "root.c.capacity=4w",
            "root.a.user-limit-factor=-1",
            "root.b.user-limit-factor=-1",
            "root.b.ordering-policy=fair");
    conf.set(YarnConfiguration.RESOURCE_TYPES, "yarn.io/gpu");
    try (MockCluster cluster = new MockCluster(Configurations.dominant(conf))) {
      cluster.addNodes(4, Resource.newInstance(65536, 32, Map.of("yarn.io/gpu", 8L)));
      List<Master> masters =
          List.of(cluster.start("a", "u1"), cluster.start("b", "u2"), cluster.start("b", "u3"));
      for (Master master : masters) {
        master.ask(40, Resource.newInstance(4096, 2, Map.of("yarn.io/gpu", 1L)));
      }
      Prediction.check(cluster, "capacity-weight");
    }
  }
}
