# Only the gateway takes connections from outside.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: members-only
spec:
  podSelector:
    matchExpressions:
      - { key: app.kubernetes.io/component, operator: In, values: [node, scheduler, prune] }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: snapyard }
