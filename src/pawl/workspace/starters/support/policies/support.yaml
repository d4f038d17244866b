# yaml-language-server: $schema=../.pawl/schemas/policy.json
# Deny beats approve beats allow, and a call that no rule matches is denied.
rules:
  - id: lookups-and-memory
    tools: [find_order, memory]
    decision: allow

  - id: refunds
    tools: [refund_order]
    decision: allow

  - id: look-first
    tools: [refund_order]
    when: "!has(results.find_order) || results.find_order.order != args.order"
    decision: deny
    reason: Look this order up first.

  - id: large-refunds
    tools: [refund_order]
    total: {sum: args.amount, per: args.order, within: 365d, above: 100} # so splitting a refund gains nothing
    decision: approve
    approval: {role: approver, expires: 4h}
    reason: Refunds of more than 100 on one order need an approver.
