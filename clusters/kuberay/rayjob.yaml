# kubectl apply -f clusters/kuberay/rayjob.yaml      (KubeRay 1.6 or later)
#
# An API server has validated this template, but it has never been run. Build the image from the
# Dockerfile beside this file, then fill in its name and those of your two volume claims. Only the
# head reads the data volume. Every pod writes to the results volume, so its access mode must be
# ReadWriteMany.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: capsbench-scarcity
spec:
  entrypoint: >-
    capsbench run scarcity --data ivus20=/data --out /results
    --address auto --gpus 1 --wait 900
  # Without this, the cluster keeps its GPUs after the study.
  shutdownAfterJobFinishes: true
  # After a lost head, KubeRay starts a new cluster, and the study resumes from /results. It does
  # the same after failed trials or bad input, but finished trials are never trained again.
  backoffLimit: 3
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          securityContext: {fsGroup: 1000}
          containers:
            - name: head
              image: capsbench:latest
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: data, mountPath: /data, readOnly: true}
                - {name: results, mountPath: /results}
          volumes:
            - {name: data, persistentVolumeClaim: {claimName: ivus-data}}
            - {name: results, persistentVolumeClaim: {claimName: capsbench-results}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            securityContext: {fsGroup: 1000}
            containers:
              - name: worker
                image: capsbench:latest
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                volumeMounts:
                  - {name: results, mountPath: /results}
            volumes:
              - {name: results, persistentVolumeClaim: {claimName: capsbench-results}}
