apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node
spec:
  updateStrategy:
    # No surge: a state folder has one daemon at a time.
    rollingUpdate: { maxUnavailable: 1, maxSurge: 0 }
  selector:
    matchLabels: { app.kubernetes.io/component: node }
  template:
    metadata:
      labels: { app.kubernetes.io/component: node }
    spec:
      nodeSelector:
        snapyard/node: 'true'
        kubernetes.io/os: linux
        kubernetes.io/arch: amd64
      tolerations:
        - { key: snapyard/node, operator: Exists }
      # On SIGTERM a node drains: it pauses, commits and releases every sandbox, for other nodes to resume.
      terminationGracePeriodSeconds: 900
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: node
          image: snapyard
          args: [serve, --listen, '0.0.0.0:8000']
          ports: [{ name: http, containerPort: 8000 }]
          envFrom:
            - configMapRef: { name: cluster }
            - configMapRef: { name: repository }
            - secretRef: { name: s3, optional: true }
          env:
            - name: SNAPYARD_CLUSTER_SECRET
              valueFrom:
                secretKeyRef: { name: snapyard, key: SNAPYARD_CLUSTER_SECRET }
            - name: SNAPYARD_P2P_SECRET
              valueFrom:
                secretKeyRef: { name: snapyard, key: SNAPYARD_P2P_SECRET }
            - { name: SNAPYARD_DRAIN_TIMEOUT, value: 10m }
            - { name: SNAPYARD_P2P, value: 'on' }
            - name: SNAPYARD_NODE_ID
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            - { name: SNAPYARD_ADVERTISE, value: 'http://$(POD_IP):8000' }
            - { name: SNAPYARD_P2P_ADVERTISE, value: '$(POD_IP)' }
            # Guests are promised no more than the pod has asked for, less room for the daemon and captures.
            - { name: SNAPYARD_MAX_MEMORY, value: 6G }
          # A restart ends every guest, so liveness is patient.
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /health/live, port: http }
            timeoutSeconds: 10
            failureThreshold: 30
          # No memory limit: under one, the kubelet has the kernel kill every process in the container together.
          resources:
            requests: { cpu: '1', memory: 8Gi }
          securityContext:
            # For FUSE, KVM, network namespaces and their sysctls.
            privileged: true
          volumeMounts:
            - { name: home, mountPath: /var/lib/snapyard }
      volumes:
        # The cache, and captures that are not yet committed. The next pod finishes those.
        - name: home
          hostPath: { path: /var/lib/snapyard-node, type: DirectoryOrCreate }
