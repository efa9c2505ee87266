apiVersion: v1
kind: Namespace
metadata:
  name: snapyard
  labels:
    # For the nodes. Every other pod meets the restricted standard.
    pod-security.kubernetes.io/enforce: privileged
