{{- $tlsSecret := include "schedpolicy.tlsSecret" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "schedpolicy.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicaCount }}
  {{- end }}
  # Services route to a pod a moment after it is ready. Only then may an old one stop.
  minReadySeconds: 3
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      {{- include "schedpolicy.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- toYaml (merge (include "schedpolicy.labels" . | fromYaml) .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      {{- include "schedpolicy.pod" . | nindent 6 }}
      # The last five seconds are for flushing traces.
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds .Values.shutdownTimeoutSeconds 5 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- range .Values.topologySpread.keys }}
        - topologyKey: {{ . | quote }}
          maxSkew: 1
          whenUnsatisfiable: {{ $.Values.topologySpread.whenUnsatisfiable }}
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "schedpolicy.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: schedpolicy
          {{- include "schedpolicy.container" . | nindent 10 }}
          args: {{ prepend .Values.extraArgs "serve" | toJson }}
          env:
            - name: SCHEDPOLICY_MEMORY_LIMIT
              valueFrom:
                resourceFieldRef:
                  resource: limits.memory
            {{- $settings := dict
              "LISTEN" (printf "%s:%d" .Values.bindAddress (int .Values.service.port))
              "ADMIN_LISTEN" (printf "%s:9464" .Values.bindAddress)
              "CORES" (int .Values.cores)
              "RATE_LIMIT" (int64 .Values.rateLimit)
              "LOG" .Values.log
              "DRAIN" (printf "%ds" (int .Values.drainSeconds))
              "SHUTDOWN_TIMEOUT" (printf "%ds" (int .Values.shutdownTimeoutSeconds))
            }}
            {{- if $tlsSecret }}
            {{- $settings = set (set $settings "TLS_CERT" "/tls/tls.crt") "TLS_KEY" "/tls/tls.key" }}
            {{- end }}
            {{- if .Values.tls.mutual }}
            {{- $settings = set $settings "TLS_CLIENT_CA" "/tls/ca.crt" }}
            {{- end }}
            {{- range $name, $value := $settings }}
            - name: SCHEDPOLICY_{{ $name }}
              value: {{ $value | quote }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: grpc
              containerPort: {{ .Values.service.port }}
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
            {{- toYaml .Values.resources | nindent 12 }}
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
                  items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
              {{- if .Values.tls.mutual }}
              - secret:
                  name: {{ .Values.tls.clientCASecretName | default $tlsSecret | quote }}
                  items: [{key: ca.crt, path: ca.crt}]
              {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
