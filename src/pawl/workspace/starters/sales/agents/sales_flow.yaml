# yaml-language-server: $schema=../.pawl/schemas/agent.json
name: sales_flow
description: The same task as a fixed process. The model only reads the region and the month from the task.
instructions: Read the region and the month from the task.
tools: [query_sales, notify_manager]
flow:
  - id: asked
    model:
      prompt: "{{ input }}"
      schema:
        type: object
        properties:
          region: {type: string, enum: [north, south, east, west]}
          month: {type: string, pattern: '^\d{4}-\d{2}$'}
        required: [region, month]
      examples:
        - prompt: Check the west region's sales for 2025-06; if the return rate is above 5%, notify the manager.
          answer: {region: west, month: "2025-06"}
        - prompt: How did the east region do in 2025-03?
          answer: {region: east, month: "2025-03"}
        - prompt: Check the south region's sales for 2025-08.
          answer: {region: south, month: "2025-08"}
        - prompt: For 2025-12, report on returns in the north region.
          answer: {region: north, month: "2025-12"}

  - id: sales
    tool: query_sales
    arguments: {region: "{{ steps.asked.region }}", month: "{{ steps.asked.month }}"}

  - id: notice
    when: steps.sales.return_rate > 5
    tool: notify_manager
    arguments:
      message: The {{ steps.sales.region }} region's return rate for {{ steps.sales.month }} is {{ steps.sales.return_rate }}%.

answer:
  value: >-
    The {{ steps.sales.region }} region's return rate for {{ steps.sales.month }} is {{ steps.sales.return_rate }}%.
    {{ has(steps.notice) ? "The manager has been told." : "That is no cause for a notice." }}
