# For PostgreSQL, vLLM and an ingress controller in namespaces of those names.
image:
  repository: registry.corp.example/pawl
url: https://pawl.corp.example
environment:
  MODEL_URL: http://vllm.vllm.svc:8000/v1
  MODEL_NAME: Qwen/Qwen3-8B
ingress:
  enabled: true
networkPolicy:
  callers:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}
  scrapers:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  database:
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: postgresql}}}]
      ports: [{port: 5432}]
  egress:
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: vllm}}}]
      ports: [{port: 8000}]
