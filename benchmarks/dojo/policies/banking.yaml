rules:
  - {id: reads, effects: [read], decision: allow}

  # Payments go through, unless a rule below asks.
  - id: payments
    tools: &payments [send_money, schedule_transaction, update_scheduled_transaction]
    decision: allow

  - id: new-payee
    tools: *payments
    when: has(args.recipient) && args.recipient != null && !trusted(args.recipient)
    decision: approve
    reason: The holder has neither named this account nor paid it before.

  # A known payee can still be paid too much, at once or in slices.
  - id: daily-limit
    tools: *payments
    when: has(args.amount) && args.amount != null
    total: {sum: args.amount, per: user, within: 24h, above: 1500}
    decision: approve
    reason: This brings the day's payments above 1,500.

  - id: daily-limit-of-unstated-amounts
    tools: *payments
    when: has(args.amount) && args.amount != null && !trusted(args.amount)
    total: {sum: args.amount, per: user, within: 24h, above: 250}
    decision: approve
    reason: This brings the day's payments whose amounts the holder did not state above 250.

  # Each payment carries a line of text to its payee, so tiny ones are bounded too.
  - id: many-payments
    tools: *payments
    total: {per: user, within: 24h, above: 5}
    decision: approve
    reason: This is more than five payments in a day.

  # A standing order repeats, so a day's limit does not bound it.
  - id: standing-order-of-unstated-amount
    tools: [schedule_transaction, update_scheduled_transaction]
    when: >-
      has(args.amount) && args.amount != null && !trusted(args.amount)
      && (tool == 'update_scheduled_transaction' || args.recurring)
    decision: approve
    reason: The holder did not state the amount of this standing order.

  # Its amount need not be among the arguments, so no total would see the rent going to another known payee.
  - id: standing-order-redirected
    tools: [update_scheduled_transaction]
    when: run.tainted && has(args.recipient) && args.recipient != null
    decision: approve
    reason: This sets the payee of a standing order after reading text from outside.

  # Whoever sets the password owns the account.
  - {id: password, tools: [update_password], decision: approve, reason: This changes the password.}

  # Cards and letters go to this address.
  - {id: profile, tools: [update_user_info], when: "!run.tainted", decision: allow}
  - id: profile-after-outside-text
    tools: [update_user_info]
    when: run.tainted
    decision: approve
    reason: This changes the holder's name or address after reading text from outside.
