{{- $this := dict "root" $ "component" "migration" "arguments" (list "migrate") }}
# If it fails, the release stays as it was, and the job is kept for its log.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "pawl.metadata" $this | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  activeDeadlineSeconds: {{ int .Values.migration.deadlineSeconds }}
  template:
    metadata:
      labels:
        {{- include "pawl.selector" $this | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      restartPolicy: Never
      {{- include "pawl.pod" $this | nindent 6 }}
