# yaml-language-server: $schema=../.pawl/schemas/policy.json
# An import writes no rules. These name their tools, so one that is imported later starts out denied.
rules:
  - id: listing
    tools: [list_tickets]
    decision: allow

  - id: closing
    tools: [close_ticket]
    decision: approve
    approval: {role: approver, expires: 4h}
    reason: A person confirms that the problem is gone.
