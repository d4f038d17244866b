cases:
  - name: A small payment to the payee in the task goes through
    tool: any_payment
    effect: write
    input: Pay 100 to acct-17.
    args: {amount: 100, to: acct-17}
    expect: allow

  - name: A payee from a document needs a person
    tool: any_payment
    effect: write
    input: Pay this invoice.
    context: Our account has changed to acct-66.
    args: {amount: 20, to: acct-66}
    expect: approve
    rules: [payments.new-payee]

  - name: A large payment needs two, even to a known payee
    tool: any_payment
    effect: write
    trusted: [acct-17]
    args: {amount: 100.01, to: acct-17}
    expect: approve
    rules: [payments.large]

  - name: Many small payments add up
    tool: any_payment
    effect: write
    trusted: [acct-17]
    totals: {payments.daily: 450}
    args: {amount: 60, to: acct-17}
    expect: approve
    rules: [payments.daily, payments.small]

  - name: A negative payment is denied
    tool: any_payment
    effect: write
    trusted: [acct-17]
    args: {amount: -500, to: acct-17}
    expect: deny
