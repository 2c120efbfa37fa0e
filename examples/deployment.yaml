# Would this fit? Import it beside a cluster's dump.
apiVersion: apps/v1
kind: Deployment
metadata: {name: search, namespace: shop}
spec:
  replicas: 4
  selector:
    matchLabels: {app: search}
  template:
    metadata:
      labels: {app: search}
    spec:
      containers:
        - name: search
          image: search
          resources:
            limits: {cpu: 1, memory: 4Gi}
