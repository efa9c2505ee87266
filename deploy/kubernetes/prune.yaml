apiVersion: batch/v1
kind: CronJob
metadata:
  name: prune
spec:
  schedule: 17 3 * * *
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      # Prune may be killed at any point. The next one finishes its work.
      activeDeadlineSeconds: 21600
      template:
        metadata:
          labels: { app.kubernetes.io/component: prune }
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            runAsGroup: 65534
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: prune
              image: snapyard
              # This drops no name of yours. For retention, add --keep-last, --older-than and --match.
              args: [prune, --json]
              envFrom:
                - configMapRef: { name: repository }
                - secretRef: { name: s3, optional: true }
              resources:
                requests: { cpu: 250m, memory: 512Mi }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
              volumeMounts:
                - { name: home, mountPath: /var/lib/snapyard }
          volumes:
            - { name: home, emptyDir: {} }
