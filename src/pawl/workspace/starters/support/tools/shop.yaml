- name: find_order
  effect: read
  python: tools/shop.py:find_order
  result: {trusted: "*"} # no customer can write any of these fields

- name: refund_order
  effect: write
  python: tools/shop.py:refund_order
  idempotent: true # a second attempt at one call finds its receipt
  result: {trusted: "*"}
