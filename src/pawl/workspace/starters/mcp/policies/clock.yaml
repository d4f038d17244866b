# yaml-language-server: $schema=../.pawl/schemas/policy.json
rules:
  - {id: clock-reads, tools: [clock], effects: [read], decision: allow}
  - id: clock-effects
    tools: [clock]
    effects: [write, send, delete]
    decision: approve
    reason: tools/clock.yaml does not say that this tool only reads.
