# Turns on everything optional, so that rendering the chart reaches every template.
tls:
  certManager: {enabled: true, issuerRef: {name: internal, kind: ClusterIssuer}}
  mutual: true
  clientCASecretName: schedulers-ca
autoscaling: {enabled: true}
monitoring: {serviceMonitor: true, alerts: true, dashboard: true, labels: {release: prometheus}}
networkPolicy:
  from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: scheduler}}}]
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
extraArgs: [--max-nodes=200000]
extraEnv: [{name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://collector:4317"}]
extraVolumes: [{name: scratch, emptyDir: {}}]
extraVolumeMounts: [{name: scratch, mountPath: /scratch}]
podLabels: {team: platform}
nodeSelector: {kubernetes.io/os: linux}
controller: {enabled: true, preemption: {enabled: true}, extraArgs: [--spread], clientSecretName: controller}
