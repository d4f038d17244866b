# Agents may look, and change nothing, whatever other rules allow.
# A tool whose arguments choose an outside address can carry data out: give it the effect `send`.
rules:
  - id: read-only.reads
    effects: [read]
    decision: allow

  - id: read-only.no-effects
    effects: [write, send, delete]
    decision: deny
    reason: This agent may only read.
