# Three pods that add up their ranks: kubectl apply -f indexed-job.yaml
# The image is yours: any with glibc, a shell, and muster on its PATH.
apiVersion: v1
kind: Service
metadata:
  name: sum
spec:
  clusterIP: None # Headless, so that each pod has the name sum-<index>.sum.
  publishNotReadyAddresses: true
  selector:
    job-name: sum
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sum
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3 # All pods have to run at once.
  backoffLimit: 0 # One pod that restarted alone could not rejoin the others.
  template:
    spec:
      subdomain: sum
      restartPolicy: Never
      containers:
        - name: sum
          image: your-image
          env:
            # Kubernetes tells a pod its index, but not the size of its job.
            - name: MUSTER_SIZE
              value: "3"
          command:
            - sh
            - -ec
            - |
              rank=$(muster role rank)
              muster allreduce "$rank"
