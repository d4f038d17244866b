# yaml-language-server: $schema=../.pawl/schemas/policy-test.json
# Run these with `pawl policy test`.
cases:
  - name: The time may be read
    tool: clock__get_current_time
    args: {timezone: Asia/Tokyo}
    expect: allow

  - name: A tool that the server adds some day needs a person
    tool: clock__set_time
    expect: approve
