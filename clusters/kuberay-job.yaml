# A job for KubeRay 1.5.1 or later. Build clusters/Dockerfile, push it, and put its name in place
# of cortex:latest:
#
#   kubectl apply -f clusters/kuberay-job.yaml
#
# The run directory is on a volume of the head. If the job is retried, it resumes from there.

apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: cortex-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 50Gi}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: cortex
spec:
  entrypoint: sh /opt/cortex/run-or-resume.sh /opt/cortex/examples/video.toml /runs/video
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: &image cortex:latest
  rayClusterSpec:
    rayVersion: "2.61.0"
    # The operator generates a token, gives it to every container, and uses it to poll the job.
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}  # it runs only the driver
      template:
        spec:
          securityContext: {fsGroup: 1000}
          containers:
            - name: head
              image: *image
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: runs, mountPath: /runs}
          volumes:
            - name: runs
              persistentVolumeClaim: {claimName: cortex-runs}
    workerGroupSpecs:
      - groupName: workers
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "8", memory: 16Gi}
