{{/*
Runs after the admission policies have gone, or they would gate new pods behind it: on uninstall, and
on the upgrade that turns the controller off.
*/}}
{{- $hook := "" }}
{{- if (.Values.controller).enabled }}
{{- $hook = "post-delete" }}
{{- else if and .Release.IsUpgrade (lookup "apps/v1" "Deployment" .Release.Namespace (include "schedpolicy.controller.name" .)) }}
{{- $hook = "post-upgrade" }}
{{- end }}
{{- if $hook }}
{{- $name := printf "%s-lift-gates" (include "schedpolicy.name" . | trunc 52 | trimSuffix "-") }}
{{- $clusterName := printf "%s.%s" $name .Release.Namespace }}
{{- $before := dict "helm.sh/hook" $hook "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{ $before }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
  annotations: {{ $before }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, patch]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}
  annotations: {{ $before }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: {{ $hook }}
    helm.sh/hook-delete-policy: before-hook-creation
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  backoffLimit: 2
  # Its log lists the workloads whose templates still carry the gate.
  ttlSecondsAfterFinished: 86400
  template:
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "schedpolicy.pod" . | nindent 6 }}
      containers:
        - name: lift-gates
          {{- include "schedpolicy.container" . | nindent 10 }}
          command: [/schedpolicy-controller, --lift-gates]
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
{{- end }}
