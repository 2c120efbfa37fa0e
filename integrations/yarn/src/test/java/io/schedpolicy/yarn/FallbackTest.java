package io.schedpolicy.yarn;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.file.Path;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.server.resourcemanager.MockNM;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerNode;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** The connection: a service that is away, slow, refusing or behind TLS. */
class FallbackTest {
  private static final Resource SMALL = MockCluster.size(1, 1);

  private static void awaitPlanInCharge(MockCluster cluster, long inCharge) throws Exception {
    cluster.await("a handover", () -> MockCluster.metric("PlanInCharge") == inCharge);
  }

  @ParameterizedTest
  @CsvSource({"KILL,true", "KILL,false", "STOP,true"})
  void stockTakesOverAndHandsBack(String signal, String asynchronous) throws Exception {
    try (Service service = new Service();
        MockCluster cluster =
            new MockCluster(
                Configurations.capacity(
                    Configurations.withPlugIn(service),
                    "schedule-asynchronously.enable=" + asynchronous))) {
      cluster.addNodes(2, MockCluster.size(8, 8));
      Master master = cluster.start("a", "user");
      service.signal(signal);
      master.ask(4, SMALL).awaitCount(4);
      assertEquals(1, MockCluster.metric("Grants"));
      assertEquals(1, MockCluster.metric("Fallbacks"));

      if (signal.equals("STOP")) {
        service.signal("CONT");
      } else {
        service.start();
      }
      awaitPlanInCharge(cluster, 1);
      master.ask(3, SMALL).awaitCount(7);
      cluster.await("the count", () -> MockCluster.metric("Grants") == 4);
      assertEquals(7, master.count());
    }
  }

  @Test
  void nodeThatStockReservedIsFreedForPlan() throws Exception {
    try (Service service = new Service();
        MockCluster cluster = new MockCluster(Configurations.withPlugIn(service))) {
      final MockNM node = cluster.addNode("127.0.1.1", MockCluster.size(8, 8));
      cluster.start("a", "user");
      cluster.addNode("127.0.1.2", MockCluster.size(4, 8));
      Master master = cluster.start("a", "user");
      service.close();
      master.ask(1, MockCluster.size(8, 1));
      SchedulerNode reserved = cluster.scheduler().getSchedulerNode(node.getNodeId());
      cluster.await("a reservation", () -> reserved.getReservedContainer() != null);
      service.start();
      cluster.await("no reservation", () -> reserved.getReservedContainer() == null);
      cluster.await("Plan's reason", () -> master.diagnostics().contains("schedpolicy"));
    }
  }

  @Test
  void refusalThatSaysNeverIsNotRetriedSoon() throws Exception {
    try (Service service = new Service("--max-nodes", "1");
        MockCluster cluster = new MockCluster(Configurations.withPlugIn(service))) {
      cluster.addNodes(2, MockCluster.size(8, 8));
      cluster.start("a", "user").ask(100, SMALL).awaitCount(15);
      Thread.sleep(2500);
      assertEquals(1, MockCluster.metric("FailedRounds"));
      assertEquals(0, MockCluster.metric("Grants"));
    }
  }

  @Test
  void rateLimitIsWaitedOut() throws Exception {
    try (Service service = new Service("--rate-limit", "2");
        MockCluster cluster = new MockCluster(Configurations.withPlugIn(service))) {
      cluster.addNodes(1, MockCluster.size(8, 8));
      cluster.start("a", "user").ask(100, SMALL).awaitCount(7);
      cluster.passRounds();
      cluster.passRounds();
      // A call after the hint is let in, so no two refusals follow each other.
      long refusals = MockCluster.metric("FailedRounds");
      assertTrue(refusals > 0 && refusals <= MockCluster.metric("Rounds"), refusals + " refusals");
      assertEquals(0, MockCluster.metric("Fallbacks"));
    }
  }

  /** Writes NAME.key and a self-signed NAME.crt, and returns their path without the ending. */
  private static String certificate(Path folder, String name) throws Exception {
    String path = folder.resolve(name).toString();
    String command =
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN="
            + name
            + " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
            + " -keyout %s.key -out %s.crt".formatted(path, path);
    Service.run(null, command.split(" "));
    return path;
  }

  @ParameterizedTest
  @CsvSource({"server,client,1", "server,stranger,0", "stranger,client,0", "server,,0"})
  void mutualTlsNeedsBothCertificates(
      String trusted, String identity, long grants, @TempDir Path folder) throws Exception {
    String server = certificate(folder, "server");
    String client = certificate(folder, "client");
    certificate(folder, "stranger");
    try (Service service =
        new Service(
            "--tls-cert=" + server + ".crt",
            "--tls-key=" + server + ".key",
            "--tls-client-ca=" + client + ".crt")) {
      var conf = Configurations.withPlugIn(service);
      conf.set("yarn.scheduler.schedpolicy.server", "https://" + service.address());
      conf.set("yarn.scheduler.schedpolicy.timeout", grants == 1 ? "20s" : "500ms");
      conf.set("yarn.scheduler.schedpolicy.tls.ca", folder.resolve(trusted) + ".crt");
      if (identity != null) {
        conf.set("yarn.scheduler.schedpolicy.tls.cert", folder.resolve(identity) + ".crt");
        conf.set("yarn.scheduler.schedpolicy.tls.key", folder.resolve(identity) + ".key");
      }
      try (MockCluster cluster = new MockCluster(conf)) {
        cluster.addNodes(1, MockCluster.size(8, 8));
        cluster.start("a", "user");
        assertEquals(grants, MockCluster.metric("Grants"));
      }
    }
  }

  @ParameterizedTest
  @CsvSource({
    "server,127.0.0.1:50051,server must be http",
    "server,'',server must be http",
    "tls.ca,/no/such/file,cannot read /no/such/file",
    "tls.key,pom.xml,go together",
    "tls.ca,pom.xml,must be https",
    "preemption.grounds,fairness,not one of",
    "timeout,0,must be positive"
  })
  void badSettingIsNamed(String property, String value, String expected) {
    var conf = Configurations.stock();
    conf.set("yarn.scheduler.schedpolicy.server", "http://127.0.0.1:1");
    conf.set("yarn.scheduler.schedpolicy." + property, value);
    String problem = assertThrows(Exception.class, () -> Settings.read(conf)).getMessage();
    assertTrue(problem.contains(expected), problem);
  }
}
