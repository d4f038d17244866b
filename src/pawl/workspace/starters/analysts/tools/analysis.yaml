# yaml-language-server: $schema=../.pawl/schemas/tool.json
- name: revenue_by_region
  description: Each region's revenue in one month, the highest first.
  effect: read
  parameters:
    type: object
    properties:
      month: {type: string, pattern: '^\d{4}-\d{2}$'}
    required: [month]
  sql:
    url: sqlite:///sales.db
    statement: |
      SELECT region, SUM(amount) AS revenue FROM orders
      WHERE substr(placed_on, 1, 7) = :month GROUP BY region ORDER BY revenue DESC

- name: run_python
  description: Calculates, and draws charts with matplotlib.
  effect: read
  sandbox:
    inputs: [revenue_by_region]
    cpu: 20s
    memory_mib: 1024
