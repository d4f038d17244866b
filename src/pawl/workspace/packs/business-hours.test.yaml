# Within hours `any_write` is still denied, because no rule allows it, but this rule has no part in that.
cases:
  - {name: Monday at nine, tool: any_write, effect: write, now: 2026-03-02 09:00, expect: deny, rules: []}
  - {name: Friday just before six, tool: any_write, effect: write, now: 2026-03-06 17:59, expect: deny, rules: []}
  - {name: Monday before nine, tool: any_write, effect: write, now: 2026-03-02 08:59, expect: deny, rules: [hours.closed]}
  - {name: Friday at six, tool: any_write, effect: write, now: 2026-03-06 18:00, expect: deny, rules: [hours.closed]}
  - {name: Saturday noon, tool: any_write, effect: write, now: 2026-03-07 12:00, expect: deny, rules: [hours.closed]}
  - {name: Sunday noon, tool: any_write, effect: write, now: 2026-03-08 12:00, expect: deny, rules: [hours.closed]}
