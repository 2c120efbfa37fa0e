# Shared and whole GPUs, in thousandths: schedpolicy plan examples/gpus.yaml
policy: {device_resource: gpu}
cluster:
  nodes:
    - {name: gpu-1, capacity: {memory: 256Gi, cpu: 64, gpu: 4000}, device_count: 4}
    - {name: gpu-2, capacity: {memory: 256Gi, cpu: 64, gpu: 4000}, device_count: 4}
  queues:
    - {name: training, guaranteed: {gpu: 6000}}
    - {name: inference, guaranteed: {gpu: 2000}}
  applications:
    - {id: model, queue: training}
    - {id: serving, queue: inference}
  containers:
    - {request: {id: serve-1, application: serving, resources: {memory: 8Gi, cpu: 2, gpu: 600}}, node: gpu-1, devices: [0]}
candidates:
  - {id: worker, application: model, gang: run-1, count: 3, resources: {memory: 64Gi, cpu: 16, gpu: 2000}}
  - {id: serve, application: serving, count: 2, resources: {memory: 8Gi, cpu: 2, gpu: 600}}
