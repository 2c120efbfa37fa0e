{{/* Short enough to take the suffix -headless. */}}
{{- define "schedpolicy.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- $name | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "schedpolicy.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "schedpolicy.labels" -}}
{{ include "schedpolicy.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "schedpolicy.metadata" -}}
name: {{ include "schedpolicy.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "schedpolicy.labels" . | nindent 2 }}
{{- end -}}

{{- define "schedpolicy.host" -}}
{{ include "schedpolicy.name" . }}.{{ .Release.Namespace }}.svc
{{- end -}}

{{/* The Secret with the server's certificate, or nothing for plain text. */}}
{{- define "schedpolicy.tlsSecret" -}}
{{- $tls := .Values.tls -}}
{{- $issued := ternary (printf "%s-tls" (include "schedpolicy.name" .)) "" $tls.certManager.enabled -}}
{{- $secret := $tls.secretName | default $issued -}}
{{- if and $tls.mutual (not $secret) -}}
{{- fail "tls.mutual needs tls.secretName or tls.certManager.enabled" -}}
{{- end -}}
{{- if and (or $tls.clientCASecretName $tls.testClientSecretName) (not $tls.mutual) -}}
{{- fail "tls.clientCASecretName and tls.testClientSecretName need tls.mutual" -}}
{{- end -}}
{{- if and $tls.certManager.issuerRef (not $tls.certManager.enabled) -}}
{{- fail "tls.certManager.issuerRef needs tls.certManager.enabled" -}}
{{- end -}}
{{- $secret -}}
{{- end -}}

{{- define "schedpolicy.controller.name" -}}
{{ include "schedpolicy.name" . | trunc 52 | trimSuffix "-" }}-controller
{{- end -}}

{{/* For objects outside any namespace. */}}
{{- define "schedpolicy.controller.clusterName" -}}
{{ include "schedpolicy.controller.name" . }}.{{ .Release.Namespace }}
{{- end -}}

{{/* Not the server's, or its Services would send calls to the controller. */}}
{{- define "schedpolicy.controller.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}-controller
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "schedpolicy.controller.metadata" -}}
name: {{ include "schedpolicy.controller.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "schedpolicy.controller.selector" . | nindent 2 }}
{{- end -}}

{{/* What all the chart's pods share. It passes Pod Security "restricted". */}}
{{- define "schedpolicy.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with get $.Values $field }}
{{ $field }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "schedpolicy.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end -}}
