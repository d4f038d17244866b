# yaml-language-server: $schema=../.pawl/schemas/tool.json
name: query_sales
description: Answers questions about orders, revenue and returns.
effect: read
query:
  url: sqlite:///sales.db
  # What is not listed cannot be read. The model is shown the names and the notes.
  tables:
    orders:
      id:
      region: north, south, east or west
      placed_on: a date, like 2026-11-03
      amount: the order's revenue
      returned: 1 if it was returned, else 0
  max_rows: 100
