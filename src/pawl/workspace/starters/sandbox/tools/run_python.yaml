# yaml-language-server: $schema=../.pawl/schemas/tool.json
name: run_python
description: Calculates, and draws charts with matplotlib.
effect: read
sandbox:
  inputs: [query_sales]  # its latest result is the file query_sales.json
  cpu: 20s
  memory_mib: 1024
