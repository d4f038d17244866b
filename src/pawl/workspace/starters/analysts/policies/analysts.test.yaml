# yaml-language-server: $schema=../.pawl/schemas/policy-test.json
# Run these with `pawl policy test`.
cases:
  - name: The supervisor may delegate
    agent: supervisor
    tool: researcher
    args: {task: Find the revenue for 2026-11.}
    expect: allow

  - name: No code runs before a query
    agent: illustrator
    callers: [supervisor]
    tool: run_python
    args: {code: print(1)}
    expect: deny

  - name: Code may run on the figures
    agent: illustrator
    tool: run_python
    args: {code: print(1)}
    results: {revenue_by_region: [{region: north, revenue: 64244}]}
    expect: allow
