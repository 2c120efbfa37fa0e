{{- if (.Values.controller).enabled }}
{{- $controller := .Values.controller }}
{{- $tlsSecret := include "schedpolicy.tlsSecret" . }}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- fail "controller.enabled needs Kubernetes 1.30 or later" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "schedpolicy.controller.metadata" . | nindent 2 }}
spec:
  replicas: {{ $controller.replicaCount }}
  selector:
    matchLabels:
      {{- include "schedpolicy.controller.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- toYaml (merge (include "schedpolicy.controller.selector" . | fromYaml) .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "schedpolicy.controller.name" . }}
      {{- include "schedpolicy.pod" . | nindent 6 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "schedpolicy.controller.selector" . | nindent 14 }}
      containers:
        - name: controller
          {{- include "schedpolicy.container" . | nindent 10 }}
          command: [/schedpolicy-controller]
          args:
            - --admin-listen={{ .Values.bindAddress }}:9464
            - {{ printf "--log=%s,kube_client=off" .Values.log | quote }}
            - --lease={{ include "schedpolicy.controller.name" . }}
            - --pin={{ $controller.pin }}
            - --server={{ if $tlsSecret }}https{{ else }}http{{ end }}://{{ include "schedpolicy.host" . }}:{{ .Values.service.port }}
            - --timeout=10s
            {{- if $tlsSecret }}
            - --ca=/tls/ca.crt
            {{- end }}
            {{- if .Values.tls.mutual }}
            - --cert=/tls/tls.crt
            - --key=/tls/tls.key
            {{- end }}
            {{- if $controller.preemption.enabled }}
            - --grounds={{ join "," $controller.preemption.grounds }}
            - --min-runtime={{ int $controller.preemption.minRuntimeSeconds }}s
            {{- end }}
            {{- range $controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: admin
              containerPort: 9464
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            {{- toYaml $controller.resources | nindent 12 }}
          volumeMounts:
            {{- if $tlsSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- if $tlsSecret }}
        - name: tls
          projected:
            sources:
              - secret:
                  name: {{ $tlsSecret | quote }}
                  items: [{key: ca.crt, path: ca.crt}]
              {{- if .Values.tls.mutual }}
              - secret:
                  name: {{ $controller.clientSecretName | default $tlsSecret | quote }}
                  items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
              {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "schedpolicy.controller.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "schedpolicy.controller.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: admin
      from:
        - podSelector: {}
        {{- with .Values.networkPolicy.metricsFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "schedpolicy.controller.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "schedpolicy.controller.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: admin
{{- end }}
{{- end }}
