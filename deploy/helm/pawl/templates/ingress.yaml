{{- if .Values.ingress.enabled }}
{{- $host := (urlParse .Values.url).hostname }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "pawl.metadata" (dict "root" $ "component" "server") | nindent 2 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $host }}]
      secretName: {{ quote .Values.ingress.tlsSecret }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "pawl.name" . }}-server
                port: {name: http}
{{- end }}
