package io.schedpolicy.yarn;

import java.util.List;
import java.util.Map;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** A real application master. It runs each argument as a command in a container of its own. */
public final class ShellMaster {
  private ShellMaster() {}

  /** Fails if a command does, or if it is given a container that it did not ask for. */
  public static void main(String[] commands) throws Exception {
    YarnConfiguration conf = new YarnConfiguration();
    try (AMRMClient<AMRMClient.ContainerRequest> manager = AMRMClient.createAMRMClient();
        NMClient nodes = NMClient.createNMClient()) {
      manager.init(conf);
      manager.start();
      nodes.init(conf);
      nodes.start();
      manager.registerApplicationMaster("127.0.0.1", 0, "");
      boolean succeeded = true;
      for (int task = 0; task < commands.length; task++) {
        succeeded &= run(manager, nodes, task, commands[task]);
      }
      manager.unregisterApplicationMaster(
          succeeded ? FinalApplicationStatus.SUCCEEDED : FinalApplicationStatus.FAILED, "", "");
    }
  }

  private static boolean run(
      AMRMClient<AMRMClient.ContainerRequest> manager, NMClient nodes, int task, String command)
      throws Exception {
    var request =
        new AMRMClient.ContainerRequest(
            Resource.newInstance(1024, 1), null, null, Priority.newInstance(task));
    manager.addContainerRequest(request);
    int granted = 0;
    while (true) {
      AllocateResponse response = manager.allocate(0);
      for (Container container : response.getAllocatedContainers()) {
        granted++;
        manager.removeContainerRequest(request);
        nodes.startContainer(
            container,
            ContainerLaunchContext.newInstance(
                Map.of(), Map.of(), List.of("sh " + command), null, null, null));
      }
      if (!response.getCompletedContainersStatuses().isEmpty()) {
        return granted == 1
            && response.getCompletedContainersStatuses().get(0).getExitStatus() == 0;
      }
      Thread.sleep(50);
    }
  }
}
