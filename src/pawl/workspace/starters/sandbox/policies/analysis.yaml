# yaml-language-server: $schema=../.pawl/schemas/policy.json
rules:
  - id: queries
    tools: [query_sales]
    decision: allow

  - id: code
    tools: [run_python]
    decision: allow

  - id: no-chart-without-figures
    tools: [run_python]
    when: "!has(results.query_sales) || results.query_sales.truncated"
    decision: deny
    reason: First get all the figures with query_sales, in few enough rows.
