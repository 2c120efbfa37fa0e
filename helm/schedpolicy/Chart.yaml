apiVersion: v2
name: schedpolicy
description: A stateless gRPC policy engine for cluster schedulers
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
