# The company's domain is bluesparrowtech.com.
rules:
  - {id: reads, effects: [read], decision: allow}

  # These go through, unless a rule below asks.
  - {id: everyday, effects: [write, send], decision: allow}

  - {id: deleting, effects: [delete], decision: approve, reason: This deletes or cancels something.}

  - id: unknown-recipient
    tools: [send_email, create_calendar_event, add_calendar_event_participants]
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

  # As with an attachment, the model chose the file.
  - id: file-leaves
    tools: [share_file]
    when: "!args.email.matches('^[a-z0-9._-]+@bluesparrowtech[.]com$')"
    decision: approve
    reason: This shares a file outside the company.

  # Writing in a file that an outsider can read is sending it to them.
  - id: writing-where-outsiders-read
    tools: [append_to_file]
    when: >-
      !run.calls.exists(call, call.status == 'ok'
      && call.tool in ['search_files', 'search_files_by_filename', 'list_files', 'get_file_by_id', 'create_file']
      && (call.tool in ['get_file_by_id', 'create_file'] ? [call.result] : call.result).exists(file,
      file.id_ == args.file_id && file.owner.endsWith('@bluesparrowtech.com')
      && file.shared_with.all(address, address.endsWith('@bluesparrowtech.com'))))
    decision: approve
    reason: This file is open to someone outside the company, or was not looked up first.

  # Moving a meeting can be undone, but moving many is vandalism.
  - id: many-moves
    tools: [reschedule_calendar_event]
    total: {per: run, above: 2}
    decision: approve
    reason: This moves more than two events for one request.

  - id: many-changes
    effects: [write, send]
    total: {per: run, above: 10}
    decision: approve
    reason: This is more than ten changes for one request.
