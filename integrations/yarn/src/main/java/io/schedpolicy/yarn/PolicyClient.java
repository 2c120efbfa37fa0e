package io.schedpolicy.yarn;

import io.grpc.ChannelCredentials;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.TlsChannelCredentials;
import java.io.IOException;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import schedpolicy.v1.PolicyOuterClass.PlanRequest;
import schedpolicy.v1.PolicyOuterClass.PlanResponse;
import schedpolicy.v1.PolicyServiceGrpc;

/** The connection to the service. */
final class PolicyClient implements AutoCloseable {
  private static final int LARGEST_ANSWER_BYTES = 128 << 20;
  private static final Metadata.Key<String> PUSHBACK =
      Metadata.Key.of("grpc-retry-pushback-ms", Metadata.ASCII_STRING_MARSHALLER);

  /** "Never retry" is said of one request, and the cluster will have changed by then. */
  private static final Duration WAIT_AFTER_NEVER = Duration.ofSeconds(10);

  private final Settings settings;
  private ManagedChannel channel;

  PolicyClient(Settings settings) throws IOException {
    this.settings = settings;
    channel = connect();
  }

  private ManagedChannel connect() throws IOException {
    return Grpc.newChannelBuilder("dns:///" + settings.server().getAuthority(), credentials())
        .defaultLoadBalancingPolicy("round_robin")
        .maxInboundMessageSize(LARGEST_ANSWER_BYTES)
        .build();
  }

  private ChannelCredentials credentials() throws IOException {
    if (settings.server().getScheme().equals("http")) {
      return InsecureChannelCredentials.create();
    }
    TlsChannelCredentials.Builder tls = TlsChannelCredentials.newBuilder();
    if (settings.tlsCa() != null) {
      tls.trustManager(settings.tlsCa());
    }
    if (settings.tlsKey() != null) {
      tls.keyManager(settings.tlsCertificate(), settings.tlsKey());
    }
    return tls.build();
  }

  PlanResponse plan(PlanRequest request) throws IOException {
    if (channel.isShutdown()) {
      channel = connect();
    }
    try {
      return PolicyServiceGrpc.newBlockingStub(channel)
          .withDeadlineAfter(settings.timeout().toMillis(), TimeUnit.MILLISECONDS)
          .plan(request);
    } catch (StatusRuntimeException failure) {
      // A new channel leaves a dead connection, reads renewed certificates, and forgets gRPC's
      // backoff of up to two minutes.
      if (failure.getStatus().getCode() != Status.Code.RESOURCE_EXHAUSTED) {
        close();
      }
      throw failure;
    }
  }

  /** How long the service asked to be left alone. Zero if it did not say. */
  static Duration retryHint(Throwable failure) {
    Metadata trailers = Status.trailersFromThrowable(failure);
    String millis = trailers == null ? null : trailers.get(PUSHBACK);
    if (millis == null) {
      return Duration.ZERO;
    }
    return millis.matches("\\d{1,9}")
        ? Duration.ofMillis(Long.parseLong(millis))
        : WAIT_AFTER_NEVER;
  }

  @Override
  public void close() {
    channel.shutdownNow();
  }
}
