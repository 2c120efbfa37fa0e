# Each team asks for all 800 millicores.
apiVersion: batch/v1
kind: Job
metadata: {name: work, namespace: research}
spec:
  completions: 100
  parallelism: 8
  template:
    spec:
      # Kubernetes 1.36 and later would add this for you.
      schedulingGates: [{name: schedpolicy.io/queue}]
      restartPolicy: Never
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: work
          image: busybox:1.37
          command: [sleep, "20"]
          resources:
            requests: {cpu: 100m}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: work, namespace: product}
spec:
  completions: 100
  parallelism: 8
  template:
    spec:
      # Kubernetes 1.36 and later would add this for you.
      schedulingGates: [{name: schedpolicy.io/queue}]
      restartPolicy: Never
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: work
          image: busybox:1.37
          command: [sleep, "20"]
          resources:
            requests: {cpu: 100m}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
