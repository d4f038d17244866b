{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- if not $policy.database }}
{{- fail "Set networkPolicy.database to an egress rule for PostgreSQL, or networkPolicy.enabled to false." }}
{{- end }}
{{- $peers := dict "server" (concat $policy.callers $policy.scrapers) "worker" $policy.scrapers "migration" list }}
{{- range $component, $from := $peers }}
{{- $this := dict "root" $ "component" $component }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "pawl.metadata" $this | nindent 2 }}
  {{- if eq $component "migration" }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  {{- end }}
spec:
  podSelector:
    matchLabels:
      {{- include "pawl.selector" $this | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- /* A rule with no peers would admit everyone. */}}
  {{- with $from }}
  ingress:
    - from: {{ toJson . }}
      ports: [{port: 8080}]
  {{- end }}
  egress:
    - to: {{ toJson $policy.dns }}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- range concat $policy.database (ternary list $policy.egress (eq $component "migration")) }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
