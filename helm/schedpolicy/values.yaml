image:
  # Build it from docker/Dockerfile, and put it where your nodes can pull it.
  repository: schedpolicy
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicaCount: 2

# The admission budget follows from limits.memory. 3Gi takes the largest request that the default
# limits allow; docs/operations.md has sizes for smaller clusters.
resources:
  requests:
    cpu: 250m
    memory: 3Gi
  limits:
    memory: 3Gi
# The cores that a replica shares among its callers.
cores: 2

# Calls per second for each caller and replica; 0 is no limit.
rateLimit: 10000
log: info
# After SIGTERM: seconds to keep serving while not ready, and then for calls in flight.
drainSeconds: 5
shutdownTimeoutSeconds: 15
# Use "[::]" on a cluster with IPv6.
bindAddress: 0.0.0.0

# More flags of `schedpolicy serve`, such as --max-nodes=200000.
extraArgs: []
# Such as OTEL_EXPORTER_OTLP_ENDPOINT.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

controller:
  # Queues, gangs and preemption for this cluster's own pods. It needs Kubernetes 1.30 or later.
  enabled: false
  # One leads, and the others wait to take over.
  replicaCount: 2
  # 1Gi is enough for 5,000 nodes and 150,000 pods.
  resources:
    requests:
      cpu: 100m
      memory: 256Mi
    limits:
      memory: 2Gi
  # Tie each released pod to the node that Plan chose.
  pin: true
  preemption:
    enabled: false
    # Of guarantee, priority, share and move.
    grounds: [guarantee, priority]
    minRuntimeSeconds: 0
  # More flags of schedpolicy-controller, such as --spread.
  extraArgs: []
  # With tls.mutual, the certificate that it presents. Empty: the server's own.
  clientSecretName: ""

service:
  port: 50051

tls:
  # A Secret with tls.crt and tls.key, for the Service's name, RELEASE-schedpolicy.NAMESPACE.svc.
  # `helm test` also needs its ca.crt.
  secretName: ""
  # Or have cert-manager issue that Secret.
  certManager:
    enabled: false
    issuerRef: {}
  # Require client certificates, signed by the ca.crt of that Secret, or of clientCASecretName.
  mutual: false
  clientCASecretName: ""
  # With `mutual`, the certificate that `helm test` presents. Empty: the server's own.
  testClientSecretName: ""

networkPolicy:
  # Admits the release's namespace to both ports.
  enabled: true
  # More NetworkPolicyPeers for the gRPC port, and for the admin port.
  from: []
  metricsFrom: []

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# Replicas are spread over these topology keys, as far as the cluster allows.
topologySpread:
  keys: [kubernetes.io/hostname, topology.kubernetes.io/zone]
  whenUnsatisfiable: ScheduleAnyway

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  # Average cpu for each replica.
  targetCPU: "1"

monitoring:
  # These two need the Prometheus Operator. `labels` are for its selectors.
  serviceMonitor: false
  alerts: false
  labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
