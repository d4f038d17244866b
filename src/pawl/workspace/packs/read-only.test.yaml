cases:
  - {name: A read goes through, tool: any_read, effect: read, expect: allow}
  - {name: A write is denied, tool: any_write, effect: write, expect: deny, rules: [read-only.no-effects]}
  - {name: A message is denied, tool: any_send, effect: send, expect: deny, rules: [read-only.no-effects]}
  - {name: A deletion is denied, tool: any_delete, effect: delete, expect: deny, rules: [read-only.no-effects]}
