# yaml-language-server: $schema=../.pawl/schemas/policy-test.json
# Run these with `pawl policy test`.
cases:
  - name: Tickets may be listed
    tool: list_tickets
    args: {status: open}
    expect: allow

  - name: Closing goes to a person
    tool: close_ticket
    args: {ticket: 1, reason: It prints again.}
    expect: approve
