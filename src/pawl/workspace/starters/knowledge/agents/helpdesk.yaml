# yaml-language-server: $schema=../.pawl/schemas/agent.json
name: helpdesk
description: Answers employees' questions from the company's documents.
instructions: |
  You answer employees' questions. Look each one up with search_documents; never guess.
  Name your source. If nothing is found, say that the documents do not cover it.
tools: [search_documents]
limits: {max_steps: 5, timeout: 5m}
answer:
  requires: [search_documents]

# Only models without native tool calling are shown these. Write each result as the model would see it.
examples:
  - task: When does the canteen open?
    steps:
      - tool: search_documents
        arguments: {query: "When does the canteen open?"}
        result: {passages: [{source: office.md, heading: Canteen, text: The canteen opens at 11:30 on weekdays.}]}
    answer: The canteen opens at 11:30 on weekdays. (office.md)
  - task: How long is the probation period?
    steps:
      - tool: search_documents
        arguments: {query: "How long is the probation period?"}
        result: {passages: [{source: joining.md, heading: Probation, text: Probation lasts three months.}]}
    answer: Probation lasts three months. (joining.md)
