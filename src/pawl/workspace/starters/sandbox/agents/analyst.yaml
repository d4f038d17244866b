# yaml-language-server: $schema=../.pawl/schemas/agent.json
name: analyst
description: Draws charts of sales.
instructions: |
  You are a sales analyst who draws charts. First get the figures with query_sales.
  Then call run_python: read the rows from query_sales.json, and save the chart as chart.png.
  If the code fails, read the error and correct it.
tools: [query_sales, run_python]
limits: {max_steps: 8, timeout: 10m}
answer:
  requires: [query_sales, run_python]

# Only models without native tool calling are shown these.
examples:
  - task: Chart the returns of each region in 2025-03.
    steps:
      - tool: query_sales
        arguments:
          sql: SELECT region AS label, SUM(returned) AS value FROM orders WHERE placed_on LIKE '2025-03%' GROUP BY 1
        result: {truncated: false, rows: [{label: east, value: 35}, {label: west, value: 12}]}
      - tool: run_python
        arguments:
          code: |
            import json
            import matplotlib.pyplot as plt
            rows = json.load(open('query_sales.json'))['rows']
            plt.bar([row['label'] for row in rows], [row['value'] for row in rows])
            plt.title('Returns, 2025-03')
            plt.savefig('chart.png')
        result: {files: [chart.png], output: ""}
    answer: The chart of each region's returns in 2025-03 is in chart.png.
