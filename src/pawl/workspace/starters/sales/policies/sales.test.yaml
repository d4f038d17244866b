# yaml-language-server: $schema=../.pawl/schemas/policy-test.json
# Run these with `pawl policy test`.
cases:
  - name: Figures may be read
    tool: query_sales
    args: {region: north, month: "2026-11"}
    expect: allow

  - name: A notice about a high return rate goes to a person
    tool: notify_manager
    args: {message: The north region's return rate is 7.2%.}
    results: {query_sales: {return_rate: 7.2}}
    expect: approve
    rules: [notices-need-approval]

  - name: A rate of exactly 5% is no cause
    tool: notify_manager
    args: {message: The south region's return rate is 5%.}
    results: {query_sales: {return_rate: 5}}
    expect: deny
    rules: [no-notice-without-cause, notices-need-approval]

  - name: No notice goes out before a query
    tool: notify_manager
    args: {message: Returns are high.}
    expect: deny
