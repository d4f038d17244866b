# A payment is any write with an `amount`, and its payee is `to`. Add `tools:` to each rule, and set your own figures.
rules:
  - id: payments.small
    effects: [write]
    when: has(args.amount) && has(args.to) && args.amount <= 100 && trusted(args.to)
    decision: allow

  - id: payments.positive
    effects: [write]
    when: has(args.amount) && args.amount <= 0
    decision: deny
    reason: A payment has to be above zero.

  - id: payments.new-payee
    effects: [write]
    when: has(args.amount) && !(has(args.to) && trusted(args.to))
    decision: approve
    reason: The payee is neither known nor named in the task.

  - id: payments.large
    effects: [write]
    when: has(args.amount) && args.amount > 100
    decision: approve
    approval: {count: 2, expires: 4h}
    reason: Payments above 100 need two approvers.

  - id: payments.daily
    effects: [write]
    when: has(args.amount) && args.amount > 0
    total: {sum: args.amount, per: user, within: 24h, above: 500}
    decision: approve
    approval: {count: 2, expires: 4h}
    reason: This user's payments would pass 500 in a day, which needs two approvers.
