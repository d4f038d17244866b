# yaml-language-server: $schema=../.pawl/schemas/policy-test.json
# Run these with `pawl policy test`.
cases:
  - name: Sales may be queried
    tool: query_sales
    args: {sql: SELECT COUNT(*) FROM orders}
    expect: allow

  - name: Code may run on a whole result
    tool: run_python
    args: {code: print(1)}
    results: {query_sales: {truncated: false, rows: []}}
    expect: allow

  - name: A chart of some of the rows would mislead
    tool: run_python
    args: {code: print(1)}
    results: {query_sales: {truncated: true, rows: []}}
    expect: deny

  - name: No code runs before a query
    tool: run_python
    args: {code: print(1)}
    expect: deny
