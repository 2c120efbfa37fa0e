package io.schedpolicy.yarn;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.File;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.yarn.api.ApplicationConstants;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationReport;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.MiniYARNCluster;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.QueueMetrics;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Jobs of real processes, on real NodeManagers. */
class RealJobTest {
  private static final int TASKS = 6;

  @Test
  void jobFinishesWithTheServiceAndWhenItIsKilledHalfway(@TempDir Path first, @TempDir Path second)
      throws Exception {
    try (Service service = new Service();
        MiniYARNCluster cluster = new MiniYARNCluster("jobs", 2, 1, 1);
        YarnClient client = YarnClient.createYarnClient()) {
      var conf = Configurations.withPlugIn(service);
      conf.setBoolean(YarnConfiguration.NM_VMEM_CHECK_ENABLED, false);
      conf.setBoolean(YarnConfiguration.NM_DISK_HEALTH_CHECK_ENABLE, false);
      conf.set(YarnConfiguration.RM_NM_HEARTBEAT_INTERVAL_MS, "100");
      conf.set("yarn.scheduler.schedpolicy.timeout", "5s");
      cluster.init(conf);
      cluster.start();
      assertTrue(cluster.waitForNodeManagersToConnect(60_000));
      client.init(cluster.getConfig());
      client.start();
      QueueMetrics all = cluster.getResourceManager().getResourceScheduler().getRootQueueMetrics();

      run(client, first, () -> {});
      assertEquals(1 + TASKS, all.getAggregateAllocatedContainers());
      assertEquals(1 + TASKS, MockCluster.metric("Grants"));
      assertEquals(0, MockCluster.metric("Fallbacks"));

      run(client, second, service);
      assertEquals(2 * (1 + TASKS), all.getAggregateAllocatedContainers());
      assertEquals(1 + TASKS + 1 + 3, MockCluster.metric("Grants"));
      assertEquals(1, MockCluster.metric("Fallbacks"));
    }
  }

  private static void run(YarnClient client, Path folder, AutoCloseable closedHalfway)
      throws Exception {
    try (OutputStream site = Files.newOutputStream(folder.resolve("yarn-site.xml"))) {
      client.getConfig().writeXml(site);
    }
    final ApplicationId id = client.submitApplication(job(client, folder));
    MockCluster.awaitQuietly("half of the job", () -> Files.exists(folder.resolve("2.ran")));
    closedHalfway.close();
    Files.createFile(folder.resolve("go-on"));
    MockCluster.awaitQuietly("the end", () -> client.getApplicationReport(id).getFinishTime() > 0);

    ApplicationReport report = client.getApplicationReport(id);
    assertEquals(FinalApplicationStatus.SUCCEEDED, report.getFinalApplicationStatus());
    assertEquals("", report.getDiagnostics());
    assertTrue(Files.exists(folder.resolve(TASKS - 1 + ".ran")));
  }

  /** Each task leaves a file, and the third waits for the file {@code go-on}. */
  private static ApplicationSubmissionContext job(YarnClient client, Path folder) throws Exception {
    StringBuilder command = new StringBuilder(System.getProperty("java.home") + "/bin/java");
    command.append(" -Xmx256m -XX:TieredStopAtLevel=1 ").append(ShellMaster.class.getName());
    for (int task = 0; task < TASKS; task++) {
      String wait = task == 2 ? "until [ -e go-on ]; do sleep 0.1; done" : "";
      Path script = folder.resolve(task + ".sh");
      Files.writeString(script, "cd %s\ntouch %d.ran\n%s\n".formatted(folder, task, wait));
      command.append(' ').append(script);
    }
    command.append(" 2>").append(ApplicationConstants.LOG_DIR_EXPANSION_VAR).append("/stderr");
    String classpath = folder + File.pathSeparator + System.getProperty("java.class.path");
    ApplicationSubmissionContext job = client.createApplication().getApplicationSubmissionContext();
    job.setQueue("a");
    job.setResource(Resource.newInstance(1024, 1));
    job.setAMContainerSpec(
        ContainerLaunchContext.newInstance(
            Map.of(),
            Map.of("CLASSPATH", classpath),
            List.of(command.toString()),
            null,
            null,
            null));
    return job;
  }
}
