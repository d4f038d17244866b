
# The other services of compose.yaml.
opa:
  url: https://opa:8181
  token: ${OPA_TOKEN}
  ca_file: /run/secrets/pawl/opa-ca.pem
qdrant:
  url: http://qdrant:6333
  api_key: ${QDRANT_API_KEY}
embeddings:
  embedded: {source: /models/embeddings}
