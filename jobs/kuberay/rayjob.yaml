# One audit on a cluster of its own, which grows with the work and is removed afterwards. See docs/clusters.md.
# It needs KubeRay 1.6. It has not been run on Kubernetes.
# Replace the image, the bucket and the service account, which must be able to read and write the bucket.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: attrisk-audit
spec:
  entrypoint: >-
    attrisk run s3://your-bucket/specs/audit.yaml --out s3://your-bucket/runs/audit --address auto
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  backoffLimit: 0    # a breached policy counts as a failure here, and must not be retried
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          serviceAccountName: attrisk
          containers:
            - name: head
              image: &image registry.example/attrisk:0.3.0
              env: &env
                - {name: AWS_REGION, value: us-east-1}
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {memory: 8Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 1
        minReplicas: 1
        maxReplicas: 20
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: attrisk
            containers:
              - name: worker
                image: *image
                env: *env
                resources:
                  requests: {cpu: "4", memory: 12Gi}
                  limits: {cpu: "4", memory: 12Gi}
      - groupName: gpus    # started only for a model whose `resources` ask for GPUs
        replicas: 0
        minReplicas: 0
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: attrisk
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image    # add torch to it, which brings its own CUDA libraries
                env:
                  - {name: AWS_REGION, value: us-east-1}
                  - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                  - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
                resources:
                  requests: {cpu: "4", memory: 12Gi, nvidia.com/gpu: 1}
                  limits: {cpu: "4", memory: 12Gi, nvidia.com/gpu: 1}
