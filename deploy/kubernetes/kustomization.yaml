# Set the image and the repository here, or in an overlay. docs/deployment.md makes the two secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: snapyard
labels:
  - pairs: { app.kubernetes.io/name: snapyard }
    includeSelectors: true
resources:
  - namespace.yaml
  - scheduler.yaml
  - gateway.yaml
  - node.yaml
  - prune.yaml
  - network-policy.yaml
images:
  - name: snapyard
    newName: registry.example.com/snapyard
    newTag: 0.2.0
configMapGenerator:
  - name: repository
    literals:
      - SNAPYARD_REPO=s3://snapshots/repository
      - SNAPYARD_S3_REGION=us-east-1
  - name: cluster
    literals:
      # Every replica of the scheduler, by its own name.
      - SNAPYARD_SCHEDULERS=http://scheduler-0.scheduler:9090,http://scheduler-1.scheduler:9090
