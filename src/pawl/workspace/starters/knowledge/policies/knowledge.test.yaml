# yaml-language-server: $schema=../.pawl/schemas/policy-test.json
# Run these with `pawl policy test`.
cases:
  - name: Documents may be searched
    tool: search_documents
    args: {query: annual leave}
    expect: allow
    rules: [searches]
