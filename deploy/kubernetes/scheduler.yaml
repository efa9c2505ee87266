# A StatefulSet only for its names: each node reports to every scheduler. They store nothing.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: scheduler
spec:
  serviceName: scheduler
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/component: scheduler }
  template:
    metadata:
      labels: { app.kubernetes.io/component: scheduler }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/component: scheduler }
      containers:
        - name: scheduler
          image: snapyard
          args: [scheduler, --listen, '0.0.0.0:9090']
          ports: [{ name: http, containerPort: 9090 }]
          env:
            - name: SNAPYARD_CLUSTER_SECRET
              valueFrom:
                secretKeyRef: { name: snapyard, key: SNAPYARD_CLUSTER_SECRET }
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /health/live, port: http }
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: scheduler
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/component: scheduler }
  ports: [{ name: http, port: 9090 }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: scheduler
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/component: scheduler }
