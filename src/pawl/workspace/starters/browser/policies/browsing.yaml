# yaml-language-server: $schema=../.pawl/schemas/policy.json
# The model gives an element's number. Pawl adds args.page, args.role, args.label and args.target from the outline.
rules:
  - id: looking
    tools: [web__open, web__read]
    decision: allow

  - id: filling-in
    tools: [web__type, web__select]
    decision: allow

  - id: links
    tools: [web__click]
    when: args.role == "link"
    decision: allow

  - id: buttons
    tools: [web__click]
    when: args.role != "link"
    decision: approve
    approval: {role: approver, expires: 1h} # as long as an idle page stays open
    reason: A person sees the page before anything on it is submitted.
