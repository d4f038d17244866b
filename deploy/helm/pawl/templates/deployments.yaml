{{- $commands := dict "server" (list "serve" "--no-worker") "worker" (list "worker") }}
{{- range $component, $command := $commands }}
{{- $arguments := concat $command (list "--host" "0.0.0.0" "--port" "8080") }}
{{- $this := dict "root" $ "component" $component "arguments" $arguments }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "pawl.metadata" $this | nindent 2 }}
spec:
  replicas: {{ (get $.Values $component).replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "pawl.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "pawl.selector" $this | nindent 8 }}
      annotations: {{ toJson $.Values.podAnnotations }}
    spec:
      terminationGracePeriodSeconds: 45 # Pawl drains for up to 25
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "pawl.selector" $this | nindent 14 }}
      {{- include "pawl.pod" $this | nindent 6 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "pawl.metadata" $this | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "pawl.selector" $this | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "pawl.metadata" $this | nindent 2 }}
spec:
  {{- if eq $component "worker" }}
  clusterIP: None # only so that each can be found for its metrics
  {{- end }}
  selector:
    {{- include "pawl.selector" $this | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- end }}
