{{/* The pods of namespaces that name a queue, with the given operations. */}}
{{- define "schedpolicy.controller.match" -}}
failurePolicy: Fail
matchConstraints:
  namespaceSelector:
    matchExpressions: [{key: schedpolicy.io/queue, operator: Exists}]
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: {{ toJson .operations }}}
matchConditions:
  - name: not-a-static-pod
    expression: "!('system:nodes' in request.userInfo.groups)"
  # Nobody could release the controller's own pods.
  - name: not-the-controller
    expression: >-
      request.namespace != {{ .root.Release.Namespace | squote }} ||
      object.spec.?serviceAccountName.orValue('') != {{ include "schedpolicy.controller.name" .root | squote }}
{{- end -}}

{{/* The version in which the cluster serves MutatingAdmissionPolicy, if it does. */}}
{{- define "schedpolicy.controller.mutatingVersion" -}}
{{- if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" -}}
v1
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}
v1beta1
{{- end -}}
{{- end -}}

{{- if (.Values.controller).enabled }}
{{- $name := include "schedpolicy.controller.clusterName" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
spec:
  {{- include "schedpolicy.controller.match" (dict "root" . "operations" (list "CREATE" "UPDATE")) | nindent 2 }}
  variables:
    - name: isNew
      expression: request.operation == 'CREATE'
    - name: isGated
      expression: object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'schedpolicy.io/queue')
    - name: wasGated
      expression: oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'schedpolicy.io/queue')
    - name: mayRelease
      expression: authorizer.group('schedpolicy.io').resource('queues').check('release').allowed()
    - name: ours
      expression: "['schedpolicy.io/planned-node', 'schedpolicy.io/released-at']"
    - name: ofGangs
      expression: >-
        ['schedpolicy.io/gang', 'schedpolicy.io/gang-size', 'kueue.x-k8s.io/pod-group-name',
        'kueue.x-k8s.io/pod-group-total-count', 'scheduling.x-k8s.io/pod-group', 'scheduling.k8s.io/group-name']
  validations:
    - expression: "!variables.isNew || object.spec.?nodeName.orValue('') == ''"
      reason: Forbidden
      message: "Pods of this namespace wait in a queue, so they cannot set nodeName. Use a nodeSelector instead."
    - expression: "!variables.isNew || variables.isGated"
      reason: Forbidden
      message: "Pods of this namespace wait in a queue. Add to the pod's spec: schedulingGates: [{name: schedpolicy.io/queue}]"
    - expression: variables.isNew || variables.isGated || !variables.wasGated || variables.mayRelease
      reason: Forbidden
      message: "The gate schedpolicy.io/queue is lifted when it is the pod's turn. To see why it waits, run kubectl describe pod."
    - expression: >-
        variables.isNew
        ? variables.ours.all(key, !(key in object.metadata.?annotations.orValue({})))
        : variables.ours.all(key, object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key])
        || variables.mayRelease
      reason: Forbidden
      message: "Only the controller sets schedpolicy.io/planned-node and schedpolicy.io/released-at. Leave those annotations out, or as they are."
    # The rest of a gang that has started goes first, so a running pod must not claim to be part of one.
    - expression: >-
        variables.isNew || variables.wasGated || variables.ofGangs.all(key,
        object.metadata.?labels[?key] == oldObject.metadata.?labels[?key] &&
        object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key]) || variables.mayRelease
      reason: Forbidden
      message: "A pod's gang cannot change after its release. Create new pods instead."
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- with include "schedpolicy.controller.mutatingVersion" . }}
---
apiVersion: admissionregistration.k8s.io/{{ . }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
spec:
  {{- include "schedpolicy.controller.match" (dict "root" $ "operations" (list "CREATE")) | nindent 2 }}
    # A pod with a node cannot have a gate. The validating policy tells its owner what to do.
    - name: has-no-node
      expression: object.spec.?nodeName.orValue('') == ''
  reinvocationPolicy: IfNeeded
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: "Object{spec: Object.spec{schedulingGates: [Object.spec.schedulingGates{name: 'schedpolicy.io/queue'}]}}"
---
apiVersion: admissionregistration.k8s.io/{{ . }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
spec:
  policyName: {{ $name }}
{{- end }}
{{- end }}
