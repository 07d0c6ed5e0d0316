# One server on each arm64 node. docs/deployment.md says how to load the image and make the secret.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: neonrpc
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: neonrpc}
  template:
    metadata:
      labels: {app.kubernetes.io/name: neonrpc}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      nodeSelector: {kubernetes.io/arch: arm64}
      automountServiceAccountToken: false
      enableServiceLinks: false  # their variables would start with NEONRPC_ too
      terminationGracePeriodSeconds: 15
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: neonrpc
          image: docker.io/library/neonrpc:latest
          imagePullPolicy: IfNotPresent
          env:
            - {name: NEONRPC_METRICS, value: "0.0.0.0:9464"}
          ports:
            # The host port lets a laptop outside the cluster list the boards.
            - {name: grpc, containerPort: 50051, hostPort: 50051}
            - {name: metrics, containerPort: 9464}
          # The server takes its threads from the CPU limit, and half of the memory as its budget.
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "4", memory: 1Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # Kubernetes' own gRPC probes do not speak TLS.
          startupProbe:
            exec: &health
              command: [/usr/bin/python3, -m, neonrpc_server.container, health]
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 120  # ten minutes, for the models to load
          readinessProbe: {exec: *health, periodSeconds: 30, timeoutSeconds: 10, failureThreshold: 1}
          livenessProbe: {exec: *health, periodSeconds: 60, timeoutSeconds: 10}
          volumeMounts:
            - {name: certs, mountPath: /certs, readOnly: true}
            - {name: models, mountPath: /models, readOnly: true}
      volumes:
        - name: certs
          secret: {secretName: neonrpc-certs, defaultMode: 288}  # 0440
        - name: models
          hostPath: {path: /etc/neonrpc/models, type: DirectoryOrCreate}
---
# Headless: the name resolves to every ready server, and the client takes them in turn.
apiVersion: v1
kind: Service
metadata:
  name: neonrpc
  labels: {app.kubernetes.io/name: neonrpc}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: neonrpc}
  ports:
    - {name: grpc, port: 50051, appProtocol: grpc}
    - {name: metrics, port: 9464}
