image:
  repository: pawl # built from deploy/Dockerfile, and pushed to your registry
  tag: "" # by default the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# The address at which people and APIs reach Pawl. Pods get it as PAWL_URL.
url: ""

# More variables for ${NAME} in the workspace. The shipped pawl.yaml needs MODEL_URL and MODEL_NAME.
environment: {}

# The names of two Secrets, which you make before installing. The chart never holds their content.
secrets:
  environment: pawl-environment # DATABASE_URL, MODEL_API_KEY, and your tools' credentials
  keys: pawl-keys # signing.json, vault.json and issuer.pem, mounted in /run/secrets/pawl

# By default the workspace is the one in the image. Give a volume's source to mount another over it, such as
# {persistentVolumeClaim: {claimName: workspace}}. That has to hold an empty folder .pawl.
workspace: {}

# For witness folders, filed reports, backups, an embedding model or a private CA. All servers and workers share them.
volumes: []
volumeMounts: []

server:
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}

worker:
  replicas: 2
  resources:
    requests: {cpu: "1", memory: 512Mi}
    limits: {memory: 2Gi}

migration:
  deadlineSeconds: 3600 # give helm a --timeout to match
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

ingress:
  enabled: false # for the host of `url`
  className: ""
  tlsSecret: pawl-tls
  annotations: {}

# Whatever is not listed here is refused, in both directions.
networkPolicy:
  enabled: true
  callers: [] # peers that may reach the servers, such as your ingress controller
  scrapers: [] # peers that may reach the servers and the workers, for /metrics
  database: [] # egress rules for PostgreSQL. The migration job gets only these, and DNS
  egress: [] # egress rules for all else that the workspace names: models, tools, the identity provider, witnesses
  dns:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: kube-system}

podAnnotations: {}
nodeSelector: {}
tolerations: []
