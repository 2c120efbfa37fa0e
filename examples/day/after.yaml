# The cluster of before.yaml, where a queue can take its guarantee back.
holdTheLine: true
preemption: {grounds: [GROUND_GUARANTEE, GROUND_PRIORITY, GROUND_MOVE]}
cluster:
  nodes:
    - {name: node-1, capacity: {memory: 512Gi, cpu: 64, gpu: 8}}
    - {name: node-2, capacity: {memory: 512Gi, cpu: 64, gpu: 8}}
    - {name: node-3, capacity: {memory: 512Gi, cpu: 64, gpu: 8}}
    - {name: node-4, capacity: {memory: 512Gi, cpu: 64, gpu: 8}}
  queues:
    - {name: notebooks, guaranteed: {gpu: 6}}
    - {name: research, guaranteed: {gpu: 10}}
    - {name: train, guaranteed: {gpu: 16}}
