# The worked example of docs/rules.md: schedpolicy plan examples/tree.yaml
cluster:
  totals: {capacity: {gpu: 100}}
  queues:
    - {name: research}
    - {name: train, parent: research, guaranteed: {gpu: 40}}
    - {name: notebooks, parent: research}
    - {name: product}
  applications:
    - {id: train, queue: train}
    - {id: notebooks, queue: notebooks}
    - {id: product, queue: product}
candidates:
  - {id: train, application: train, resources: {gpu: 1}, count: 100}
  - {id: notebooks, application: notebooks, resources: {gpu: 1}, count: 100}
  - {id: product, application: product, resources: {gpu: 1}, count: 100}
