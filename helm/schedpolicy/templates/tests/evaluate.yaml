{{- $tlsSecret := include "schedpolicy.tlsSecret" . -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "schedpolicy.name" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  # Not the server's labels, or the Services would send it calls.
  labels:
    app.kubernetes.io/name: {{ .Chart.Name }}-test
    app.kubernetes.io/instance: {{ .Release.Name | quote }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
    request: |
      cluster: {totals: {capacity: {memory: 100Gi, cpu: 10}}}
      candidates:
        - {id: memory-heavy, resources: {memory: 50Gi, cpu: 1}}
        - {id: cpu-heavy, resources: {memory: 10Gi, cpu: 6}}
spec:
  automountServiceAccountToken: false
  {{- include "schedpolicy.pod" . | nindent 2 }}
  # Right after an install, the Service may not route yet.
  restartPolicy: OnFailure
  activeDeadlineSeconds: 120
  containers:
    - name: evaluate
      {{- include "schedpolicy.container" . | nindent 6 }}
      args:
        - verify
        - /test/request.yaml
        - --server={{ if $tlsSecret }}https{{ else }}http{{ end }}://{{ include "schedpolicy.host" . }}:{{ .Values.service.port }}
        {{- if $tlsSecret }}
        - --ca=/test/ca.crt
        {{- end }}
        {{- if .Values.tls.mutual }}
        - --cert=/test/tls.crt
        - --key=/test/tls.key
        {{- end }}
      resources:
        requests: {cpu: 10m}
        limits: {memory: 64Mi}
      volumeMounts:
        - {name: test, mountPath: /test, readOnly: true}
  volumes:
    - name: test
      projected:
        sources:
          - downwardAPI:
              items:
                - path: request.yaml
                  fieldRef: {fieldPath: "metadata.annotations['request']"}
          {{- if $tlsSecret }}
          - secret:
              name: {{ $tlsSecret | quote }}
              items: [{key: ca.crt, path: ca.crt}]
          {{- end }}
          {{- if .Values.tls.mutual }}
          - secret:
              name: {{ .Values.tls.testClientSecretName | default $tlsSecret | quote }}
              items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
          {{- end }}
