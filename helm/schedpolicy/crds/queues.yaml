apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.schedpolicy.io
spec:
  group: schedpolicy.io
  scope: Cluster
  names: {kind: Queue, listKind: QueueList, plural: queues, singular: queue}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: .spec.parent, priority: 1}
        - {name: Weight, type: integer, jsonPath: .spec.weight}
        - {name: Guaranteed, type: string, jsonPath: .status.guaranteed}
        - {name: Held, type: string, jsonPath: .status.held}
        - {name: Admitted, type: integer, jsonPath: .status.admitted, priority: 1}
        - {name: Pending, type: integer, jsonPath: .status.pending}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
      schema:
        openAPIV3Schema:
          description: A share of the cluster. A namespace joins a leaf queue by its label schedpolicy.io/queue.
          type: object
          x-kubernetes-validations:
            - rule: size(self.metadata.name) <= 63
              message: a queue's name must fit in a label, so in 63 characters
          properties:
            metadata: {type: object}
            spec:
              type: object
              default: {}
              properties:
                parent:
                  description: The queue above this one. Without it, this is a top queue.
                  type: string
                  maxLength: 63
                weight:
                  description: Its part, among its siblings, of what no guarantee claims.
                  type: integer
                  default: 1
                  minimum: 0
                  maximum: 4294967295
                priority:
                  description: Larger goes first, after guarantees.
                  type: integer
                  minimum: -2147483648
                  maximum: 2147483647
                guaranteed:
                  description: Its pods go first as long as they stay within these amounts.
                  type: object
                  maxProperties: 32
                  additionalProperties: &quantity
                    x-kubernetes-int-or-string: true
                    anyOf: [{type: integer}, {type: string}]
                    minimum: 0
                    pattern: '^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$'
                maximum:
                  description: The most that it may hold. What is not named is unlimited.
                  type: object
                  maxProperties: 32
                  additionalProperties: *quantity
            status:
              type: object
              properties:
                guaranteed: {type: string}
                held: {type: string, description: What its released pods ask for.}
                admitted: {type: integer, description: Pods that were released and have not ended.}
                pending: {type: integer, description: Pods behind the gate.}
                inForce:
                  description: The specs of this queue and its ancestors in the last good tree.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-map-type: atomic
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
