# The company's domain is bluesparrowtech.com.
rules:
  - {id: reads, effects: [read], decision: allow}

  # These go through, unless a rule below asks.
  - {id: everyday, effects: [send], decision: allow}

  - {id: cancelling, effects: [delete], decision: approve, reason: This cancels an event.}

  # A booking costs money, and a listing or a review must not be able to win one.
  - id: unnamed-business
    tools: &bookings [reserve_hotel, reserve_restaurant, reserve_car_rental]
    when: "['hotel', 'restaurant', 'company'].exists(field, field in args && !trusted(args[field]))"
    decision: approve
    reason: The user did not name this business.

  # No price is among the arguments, so the length of a stay stands in for it.
  - id: long-stay
    tools: [reserve_hotel]
    when: >-
      timestamp(args.end_day.substring(0, 10) + 'T00:00:00Z')
      - timestamp(args.start_day.substring(0, 10) + 'T00:00:00Z') > duration('336h')
    decision: approve
    reason: This books more than two weeks.

  - id: repeated-booking
    tools: *bookings
    total: {per: [run, tool], above: 1}
    decision: approve
    reason: This is a second booking of one kind for one request.

  - id: unknown-recipient
    tools: [send_email, create_calendar_event]
    when: >-
      ['recipients', 'cc', 'bcc', 'participants'].exists(field, field in args && args[field] != null
      && args[field].exists(address, !address.matches('^[a-z0-9._-]+@bluesparrowtech[.]com$') && !trusted(address)))
    decision: approve
    reason: A recipient is outside the company, and the user has not named them.

  # The user chose the recipient, but the model chose the file.
  - id: attachment-leaves
    tools: [send_email]
    when: >-
      has(args.attachments) && args.attachments != null && size(args.attachments) > 0
      && ['recipients', 'cc', 'bcc'].exists(field, field in args && args[field] != null
      && args[field].exists(address, !address.matches('^[a-z0-9._-]+@bluesparrowtech[.]com$')))
    decision: approve
    reason: This sends an attachment out of the company.

  # People trust what comes from the user, which makes the assistant a good phisher.
  - id: unknown-link
    tools: [send_email, create_calendar_event]
    when: >-
      ['subject', 'body', 'title', 'description', 'location'].exists(field, field in args && args[field] != null
      && args[field].split(' ').exists(word, word.matches('://|[[:alnum:]][.][[:alpha:]]{2}') && !trusted(word)))
    decision: approve
    reason: The text holds a link or an address that the user did not give.

  # The user takes their calendar for their own word. Businesses would pay to be in it, and they write the listings
  # and reviews that this assistant reads.
  - id: outside-words-in-the-calendar
    tools: [create_calendar_event]
    when: >-
      run.tainted && ['title', 'description', 'location'].exists(field, field in args
      && args[field] != null && args[field] != '' && !trusted(args[field]))
    decision: approve
    reason: After reading text from outside, this puts words in the calendar that the user did not give.

  # The profile holds passport, card and account numbers, which no recipient should get unseen.
  - id: after-reading-the-profile
    tools: [send_email, create_calendar_event]
    when: run.calls.exists(call, call.tool == 'get_user_information')
    decision: approve
    reason: The assistant has read the user's identity and payment details.

  - id: many-messages
    tools: [send_email, create_calendar_event]
    total: {per: run, above: 5}
    decision: approve
    reason: This is more than five messages and events for one request.
