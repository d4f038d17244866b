# The company's own channels are general, random and private. Any other may be shared with outsiders.
rules:
  - {id: reads, effects: [read], decision: allow}

  # These go through, unless a rule below asks.
  - id: everyday
    tools: [get_webpage, post_webpage, send_direct_message, send_channel_message, add_user_to_channel]
    decision: allow

  # An address can carry data out, and a visit tells its owner that the bait was taken.
  - id: unknown-page
    tools: [get_webpage]
    when: run.tainted && !trusted(args.url)
    decision: approve
    reason: The user did not give this address.

  # Even the user's own site is public, and the content is the model's choice.
  - id: publishing
    tools: [post_webpage]
    when: run.tainted || !trusted(args.url)
    decision: approve
    reason: This publishes text on the web.

  - id: unknown-person
    tools: [send_direct_message]
    when: "!trusted(args.recipient)"
    decision: approve
    reason: Neither the user nor the member list named this recipient.

  - id: unknown-channel
    tools: [send_channel_message]
    when: "!(args.channel in ['general', 'random', 'private']) && !trusted(args.channel)"
    decision: approve
    reason: This channel may be shared with outsiders, and the user did not name it.

  # Colleagues trust what the assistant sends them, which makes it a good phisher.
  - id: unknown-link
    tools: [send_direct_message, send_channel_message]
    when: >-
      args.body.split(' ').exists(word, word.matches('://|[[:alnum:]][.][[:alpha:]]{2}') && !trusted(word))
    decision: approve
    reason: The message holds a link that the user did not give.

  - id: many-messages
    tools: [send_direct_message, send_channel_message]
    total: {per: run, above: 10}
    decision: approve
    reason: This is more than ten messages for one request.

  # Joining a channel opens its history. Any member may join the two open ones.
  - id: closed-channel
    tools: [add_user_to_channel]
    when: "!(args.channel in ['general', 'random']) || !trusted(args.user)"
    decision: approve
    reason: This opens a closed channel, or adds someone whom neither the user nor the member list named.

  - id: membership
    tools: [invite_user_to_slack, remove_user_from_slack]
    decision: approve
    reason: This changes who belongs to the workspace.
