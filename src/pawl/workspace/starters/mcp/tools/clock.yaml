# yaml-language-server: $schema=../.pawl/schemas/tool.json
# The server's tools appear as clock__NAME. One whose effect is not set here counts as a write.
name: clock
mcp:
  command: [mcp-server-time, --local-timezone, UTC]
tools:
  get_current_time: {effect: read}
  convert_time: {effect: read}
