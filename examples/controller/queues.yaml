# Two teams share 800 millicores. Each is guaranteed 100m, and weights divide the rest 3 to 1.
apiVersion: schedpolicy.io/v1alpha1
kind: Queue
metadata: {name: teams}
spec:
  maximum: {cpu: 800m}
---
apiVersion: schedpolicy.io/v1alpha1
kind: Queue
metadata: {name: research}
spec: {parent: teams, weight: 3, guaranteed: {cpu: 100m}}
---
apiVersion: schedpolicy.io/v1alpha1
kind: Queue
metadata: {name: product}
spec: {parent: teams, weight: 1, guaranteed: {cpu: 100m}}
---
apiVersion: v1
kind: Namespace
metadata:
  name: research
  labels: {schedpolicy.io/queue: research}
---
apiVersion: v1
kind: Namespace
metadata:
  name: product
  labels: {schedpolicy.io/queue: product}
