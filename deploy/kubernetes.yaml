# One Gram job for the Dask Kubernetes operator, which deletes the cluster when the job ends.
# Set the image, the claim that holds the stores (ReadWriteMany) and the job's arguments. Then:
#   deploy/make-certificates ~/dpmk-tls
#   kubectl create secret generic dpmk-tls --from-file ~/dpmk-tls
#   kubectl apply --filename deploy/kubernetes.yaml
# The operator holds no certificate, so it cannot autoscale this cluster or scale it down.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: dpmk
spec:
  job:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &security
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: client
          image: &image registry.example.com/dpmk:0.1.0
          args: [dpmk, gram, --store, /data/features.zarr, --wait-for-workers, "4"]
          env:
            - &address # the operator's own would be tcp://
              name: DASK_SCHEDULER_ADDRESS
              value: tls://dpmk-scheduler:8786
            - &patience # the scheduler's pod may be the last to start
              name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT
              value: 300s
          resources:
            requests: { cpu: "1", memory: 2Gi }
          volumeMounts:
            - &tls-mount { name: tls, mountPath: /tls, readOnly: true }
            - &data-mount { name: data, mountPath: /data }
      volumes:
        - &tls
          name: tls
          secret: { secretName: dpmk-tls, defaultMode: 288 } # 0440
        - &data
          name: data
          persistentVolumeClaim: { claimName: dpmk-data }
  cluster:
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *security
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler, --protocol, tls, --port, "8786"]
              ports:
                - { name: tcp-comm, containerPort: 8786, protocol: TCP }
              resources:
                requests: { cpu: "1", memory: 2Gi }
              volumeMounts: [*tls-mount]
          volumes: [*tls]
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: dpmk
            dask.org/component: scheduler
          ports:
            - { name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }
      worker:
        replicas: 4
        spec:
          automountServiceAccountToken: false
          securityContext: *security
          containers:
            - name: worker
              image: *image
              args: [dask, worker, --nthreads, "4", --memory-limit, 8GiB]
              env: [*address, *patience]
              resources:
                requests: { cpu: "4", memory: 8Gi }
                limits: { memory: 8Gi }
              volumeMounts: [*tls-mount, *data-mount]
          volumes: [*tls, *data]
