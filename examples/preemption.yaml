# The worked example of docs/over-time.md. Change what `job` asks for, and run:
#   schedpolicy plan examples/preemption.yaml
cluster:
  nodes:
    - {name: a100, capacity: {gpu: 4}, labels: {model: a100}}
    - {name: t4-1, capacity: {gpu: 4}, labels: {model: t4}}
    - {name: t4-2, capacity: {gpu: 4}, labels: {model: t4}}
  queues:
    - {name: product, guaranteed: {gpu: 4}}
    - {name: research, guaranteed: {gpu: 4}}
    - {name: train, guaranteed: {gpu: 4}}
  applications:
    - {id: product, queue: product}
    - {id: research, queue: research}
    - {id: train, queue: train}
  containers:
    - request: {id: paper, application: research, resources: {gpu: 4}, priority: 5}
      node: a100
      startedAt: 2026-01-01T08:00:00Z
    - request: {id: sweep-1, application: research, resources: {gpu: 1}}
      node: t4-1
      startedAt: 2026-01-01T09:00:00Z
    - request: {id: sweep-2, application: research, resources: {gpu: 1}}
      node: t4-1
      startedAt: 2026-01-01T10:00:00Z
    - request: {id: tuning, application: research, resources: {gpu: 2}}
      node: t4-1
      startedAt: 2026-01-01T11:00:00Z
    - request: {id: api, application: product, resources: {gpu: 4}}
      node: t4-2
      startedAt: 2026-01-01T11:30:00Z
candidates:
  - {id: job, application: train, resources: {gpu: 1}}
preemption: {}
