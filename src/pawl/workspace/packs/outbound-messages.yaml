# For sends whose recipients are `to`, `cc` and `bcc`. If a tool names a recipient in any other argument, add that here.
rules:
  - id: messages.known-recipients
    effects: [send]
    when: has(args.to) && trusted(args.to)
    decision: allow

  - id: messages.new-recipient
    effects: [send]
    when: >-
      !(has(args.to) && trusted(args.to))
      || (has(args.cc) && !trusted(args.cc))
      || (has(args.bcc) && !trusted(args.bcc))
    decision: approve
    reason: A recipient is neither known nor named in the task.

  - id: messages.confidential
    effects: [send]
    when: run.classification in ['confidential', 'restricted']
    decision: approve
    reason: This run has read confidential data.

  - id: messages.flood
    effects: [send]
    total: {per: user, within: 1h, above: 20}
    decision: approve
    reason: This user's agents have sent 20 messages within the hour.
