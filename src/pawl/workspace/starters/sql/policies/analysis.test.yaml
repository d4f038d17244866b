# yaml-language-server: $schema=../.pawl/schemas/policy-test.json
# Run these with `pawl policy test`.
cases:
  - name: Sales may be queried
    tool: query_sales
    args: {sql: SELECT COUNT(*) FROM orders}
    expect: allow
