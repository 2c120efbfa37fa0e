package io.schedpolicy.yarn;

import static org.junit.jupiter.api.Assertions.assertEquals;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;

/** The real server binary, on loopback. */
final class Service implements AutoCloseable {
  static final String BINARY = System.getProperty("schedpolicy.binary");

  private final List<String> flags;
  private Process process;
  private String address = "127.0.0.1:0";

  Service(String... flags) throws IOException {
    this.flags = List.of(flags);
    start();
  }

  /** After the first time, it listens on the same port again. */
  void start() throws IOException {
    List<String> command = new ArrayList<>(List.of(BINARY, "serve", "--listen", address));
    command.addAll(List.of("--admin-listen", "127.0.0.1:0"));
    command.addAll(flags);
    process = new ProcessBuilder(command).start();
    address = new ObjectMapper().readTree(process.errorReader().readLine()).get("grpc").asText();
  }

  String address() {
    return address;
  }

  void signal(String name) throws Exception {
    run(null, "sh", "-c", "kill -%s %d".formatted(name, process.pid()));
  }

  /** Returns what the command prints. It must succeed. */
  static String run(String input, String... command) throws Exception {
    Process process = new ProcessBuilder(command).start();
    try (OutputStream stdin = process.getOutputStream()) {
      stdin.write(Objects.requireNonNullElse(input, "").getBytes(StandardCharsets.UTF_8));
    }
    String output = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
    String errors = new String(process.getErrorStream().readAllBytes(), StandardCharsets.UTF_8);
    assertEquals(0, process.waitFor(), errors);
    return output;
  }

  @Override
  public void close() throws InterruptedException {
    process.destroyForcibly().waitFor();
  }
}
