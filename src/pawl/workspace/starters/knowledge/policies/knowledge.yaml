# yaml-language-server: $schema=../.pawl/schemas/policy.json
# Policy decides whether a search runs. What it may find goes by each document's roles and classification.
rules:
  - id: searches
    tools: [search_documents]
    decision: allow
