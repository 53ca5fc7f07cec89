# One run on GPU workers, for KubeRay 1.6 or later. The cluster exists for as long as the run.
#
# Push the Dockerfile's image to your registry, and put its name and your bucket below. Then:
#
#   kubectl create secret generic attnflow-store --from-env-file=store.env     # AWS_*
#   kubectl create secret generic attnflow-servers --from-env-file=servers.env # MLFLOW_*, PREFECT_*
#   kubectl apply -f kuberay.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: attnflow
spec:
  entrypoint: >-
    attnflow run wmt14-en-de-base
    compute.storage=s3://YOUR-BUCKET/attnflow
    compute.device=cuda 'compute.workers=[4,8]' compute.wait_seconds=600
  backoffLimit: 3 # after the loss of the head, a new cluster carries on from the store
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token # the operator makes one, and keeps it in a Secret
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # the flow runs here, and takes no part in the work
      template:
        metadata:
          labels: &labels
            app.kubernetes.io/name: attnflow
        spec:
          securityContext: &unprivileged
            runAsNonRoot: true
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: ray-head
              image: &image registry.invalid/attnflow:0.2.0
              envFrom:
                - secretRef: { name: attnflow-store }
                - secretRef: { name: attnflow-servers }
              resources:
                requests: { cpu: "2", memory: 16Gi, ephemeral-storage: 20Gi } # for downloads
                limits: { memory: 16Gi, cpu: "4" }
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 1
        maxReplicas: 2
        rayStartParams: {}
        template:
          metadata:
            labels: *labels
          spec:
            securityContext: *unprivileged
            tolerations:
              - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
            containers:
              - name: ray-worker
                image: *image
                envFrom:
                  - secretRef: { name: attnflow-store }
                # For InfiniBand, add your RDMA device plugin's resource to these limits, such as
                # rdma/hca: 1. Without it NCCL quietly uses TCP between nodes.
                resources:
                  limits: { cpu: "16", memory: 64Gi, nvidia.com/gpu: 4 }
  submitterPodTemplate:
    metadata:
      labels: *labels
    spec:
      restartPolicy: Never
      securityContext: *unprivileged
      containers:
        - name: submitter
          image: *image
---
# PyTorch's connections between workers carry no token, so only these pods may reach one another.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: attnflow
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: attnflow }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: attnflow }
    - from: # the operator asks the head how the job is doing
        - namespaceSelector: {}
          podSelector:
            matchLabels: { app.kubernetes.io/component: kuberay-operator }
      ports:
        - port: 8265
