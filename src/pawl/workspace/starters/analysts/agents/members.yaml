# yaml-language-server: $schema=../.pawl/schemas/agent.json
# Only models without native tool calling are shown the examples.
- name: researcher
  description: Looks up revenue by region for a month, and answers with the figures.
  instructions: Look the figures up with revenue_by_region, and answer with all of them. Never guess one.
  tools: [revenue_by_region]
  limits: {max_steps: 6}
  answer: {requires: [revenue_by_region]}
  examples:
    - task: Compare the regions' revenue in 2025-03.
      steps:
        - tool: revenue_by_region
          arguments: {month: "2025-03"}
          result: [{region: west, revenue: 52300}, {region: east, revenue: 47100}]
      answer: "Revenue in 2025-03: west 52300, east 47100."

- name: illustrator
  description: Draws a chart of revenue by region for a month.
  instructions: |
    Get the figures with revenue_by_region. Then call run_python: read the rows from revenue_by_region.json, and save
    the chart as chart.png. If the code fails, read the error and correct it.
  tools: [revenue_by_region, run_python]
  limits: {max_steps: 6}
  answer: {requires: [run_python]}
  examples:
    - task: Draw a chart for this. Compare the regions' revenue in 2025-03.
      steps:
        - tool: revenue_by_region
          arguments: {month: "2025-03"}
          result: [{region: west, revenue: 52300}, {region: east, revenue: 47100}]
        - tool: run_python
          arguments:
            code: |
              import json
              import matplotlib.pyplot as plt
              rows = json.load(open('revenue_by_region.json'))
              plt.bar([row['region'] for row in rows], [row['revenue'] for row in rows])
              plt.savefig('chart.png')
          result: {files: [chart.png], output: ""}
      answer: The chart is in chart.png.

- name: writer
  description: Writes a short report from figures that it is given.
  instructions: Write a report of one or two sentences. Use only the figures that you are given.
  limits: {max_steps: 6}
  examples:
    - task: "Report on this. Revenue in 2025-03: west 52300, east 47100."
      answer: In 2025-03 the west region led with 52300, and the east region followed with 47100.
