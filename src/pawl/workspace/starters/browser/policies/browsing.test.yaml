# yaml-language-server: $schema=../.pawl/schemas/policy-test.json
# Run these with `pawl policy test`. A case has no page, so it gives what Pawl would have added.
cases:
  - name: The shop may be opened
    tool: web__open
    args: {url: "http://127.0.0.1:8090/"}
    expect: allow

  - name: A reason may be chosen
    tool: web__select
    args: {element: 1, option: Late}
    expect: allow

  - name: A link may be followed
    tool: web__click
    args: {element: 1, role: link, label: Order 1001}
    expect: allow

  - name: A refund goes to a person
    tool: web__click
    args: {element: 2, role: button, label: Refund 48.00}
    expect: approve
    rules: [buttons]
