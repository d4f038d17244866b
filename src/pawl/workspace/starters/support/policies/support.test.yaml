# yaml-language-server: $schema=../.pawl/schemas/policy-test.json
# Run these with `pawl policy test`.
cases:
  - name: The agent may remember
    tool: memory__remember
    args: {kind: preference, text: Prefers store credit.}
    expect: allow

  - name: A refund of 100 goes through
    tool: refund_order
    args: {order: 48402, amount: 100}
    results: {find_order: {order: 48402, refunded: 0}}
    expect: allow

  - name: One that takes the order past 100 goes to a person
    tool: refund_order
    args: {order: 48402, amount: 30}
    results: {find_order: {order: 48402, refunded: 80}}
    totals: {large-refunds: 80}
    expect: approve

  - name: Having looked another order up is not enough
    tool: refund_order
    args: {order: 48213, amount: 10}
    results: {find_order: {order: 48402, refunded: 0}}
    expect: deny
