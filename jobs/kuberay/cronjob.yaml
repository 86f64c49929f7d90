# Submits an audit each night to a standing RayCluster named `attrisk`. See docs/clusters.md.
# It has not been run on Kubernetes.
# Replace the image (jobs/docker/Dockerfile builds it), the bucket and the service account,
# which must be able to read the spec.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: attrisk-nightly
spec:
  schedule: "30 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      # Status 1 and an evicted pod are tried again: the retry rejoins the Ray job, or resumes the audit.
      # Bad input and a policy's result are final.
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: {containerName: submit, operator: In, values: [2, 3, 4]}
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: attrisk
          containers:
            - name: submit
              image: registry.example/attrisk:0.3.0
              command:
                - attrisk
                - submit
                - s3://your-bucket/specs/audit.yaml
                - --address=http://attrisk-head-svc:8265
                - --out=s3://your-bucket/runs/$(JOB_NAME)    # new each night, and the same for a retry
              env:
                - name: JOB_NAME
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
                - {name: AWS_REGION, value: us-east-1}
                - {name: RAY_AUTH_MODE, value: token}
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: attrisk, key: auth_token}    # the cluster's token
              resources:
                requests: {cpu: 250m, memory: 512Mi}
                limits: {memory: 1Gi}
