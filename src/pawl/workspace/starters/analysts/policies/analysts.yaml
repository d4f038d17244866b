# yaml-language-server: $schema=../.pawl/schemas/policy.json
rules:
  # A delegation is a read. Each call that the child then makes is judged for what it is.
  - id: reads
    effects: [read]
    decision: allow

  - id: no-chart-without-figures
    tools: [run_python]
    when: "!has(results.revenue_by_region)"
    decision: deny
    reason: First get the figures with revenue_by_region.
