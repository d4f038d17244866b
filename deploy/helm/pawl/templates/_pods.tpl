{{/* Each of these but the first takes (dict "root" $ "component" NAME), for a server, a worker or the migration. */}}

{{- define "pawl.name" -}}
{{ ternary .Release.Name (printf "%s-pawl" .Release.Name) (contains "pawl" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "pawl.selector" -}}
app.kubernetes.io/name: pawl
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{- define "pawl.metadata" -}}
name: {{ include "pawl.name" .root }}-{{ .component }}
labels:
  {{- include "pawl.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{/* The migration runs as a hook, before the release's other resources exist. It gets no keys. */}}
{{- define "pawl.pod" -}}
{{- $values := .root.Values }}
{{- $serves := ne .component "migration" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with $values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with $values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
volumes:
  - {name: state, emptyDir: {}}
  - {name: tmp, emptyDir: {}}
  {{- with $values.workspace }}
  - {{ merge (dict "name" "workspace") . | toJson }}
  {{- end }}
  {{- if $serves }}
  - name: keys
    secret: {secretName: {{ quote $values.secrets.keys }}, defaultMode: 288} # 0440
  {{- range $values.volumes }}
  - {{ toJson . }}
  {{- end }}
  {{- end }}
containers:
  - name: pawl
    image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default .root.Chart.AppVersion) | quote }}
    imagePullPolicy: {{ $values.image.pullPolicy }}
    args: {{ toJson .arguments }}
    env:
      - name: PAWL_URL
        value: {{ required "Set url to the address at which people reach Pawl." $values.url | quote }}
      # By name, so that a pod does not start without it.
      - name: DATABASE_URL
        valueFrom:
          secretKeyRef: {name: {{ quote $values.secrets.environment }}, key: DATABASE_URL}
      {{- range $name, $value := $values.environment }}
      - {name: {{ quote $name }}, value: {{ quote $value }}}
      {{- end }}
    envFrom:
      - secretRef: {name: {{ quote $values.secrets.environment }}}
    resources: {{ toJson (get $values .component).resources }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    volumeMounts:
      {{- if $values.workspace }}
      - {name: workspace, mountPath: /workspace, readOnly: true}
      {{- end }}
      - {name: state, mountPath: /workspace/.pawl}
      - {name: tmp, mountPath: /tmp}
      {{- if $serves }}
      - {name: keys, mountPath: /run/secrets/pawl, readOnly: true}
      {{- range $values.volumeMounts }}
      - {{ toJson . }}
      {{- end }}
    ports:
      - {name: http, containerPort: 8080}
    startupProbe:
      httpGet: {path: /healthz, port: http}
      periodSeconds: 2
      failureThreshold: 90
    # Liveness leaves the database out: a restart would not bring it back, and would put calls in doubt.
    livenessProbe:
      httpGet: {path: /healthz, port: http}
      timeoutSeconds: 5
      failureThreshold: 6
    readinessProbe:
      httpGet: {path: /readyz, port: http}
      periodSeconds: 5
      timeoutSeconds: 5
    {{- end }}
    {{- if eq .component "server" }}
    lifecycle:
      preStop: # until the Service has stopped sending requests here
        exec: {command: [sleep, "5"]}
    {{- end }}
{{- end }}
