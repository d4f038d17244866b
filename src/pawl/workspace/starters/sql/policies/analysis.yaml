# yaml-language-server: $schema=../.pawl/schemas/policy.json
# The tool's file decides what a statement can read. Policy decides who may ask.
rules:
  - id: queries
    tools: [query_sales]
    decision: allow
