apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: gateway }
  template:
    metadata:
      labels: { app.kubernetes.io/component: gateway }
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
            matchLabels: { app.kubernetes.io/component: gateway }
      containers:
        - name: gateway
          image: snapyard
          args: [gateway, --listen, '0.0.0.0:8080']
          ports: [{ name: http, containerPort: 8080 }]
          envFrom:
            - configMapRef: { name: cluster }
          env:
            - name: SNAPYARD_CLUSTER_SECRET
              valueFrom:
                secretKeyRef: { name: snapyard, key: SNAPYARD_CLUSTER_SECRET }
            - name: SNAPYARD_API_KEY
              valueFrom:
                secretKeyRef: { name: snapyard, key: SNAPYARD_API_KEY }
            # For kubectl exec deploy/gateway -- snapyard ...
            - { name: SNAPYARD_SERVER, value: 'http://127.0.0.1:8080' }
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /health/live, port: http }
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # Requests go on arriving until every proxy has heard that the pod is leaving.
            preStop:
              exec: { command: [sleep, '5'] }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: { app.kubernetes.io/component: gateway }
  ports: [{ name: http, port: 8080 }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/component: gateway }
