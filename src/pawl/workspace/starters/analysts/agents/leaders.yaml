# yaml-language-server: $schema=../.pawl/schemas/agent.json
- name: report
  description: Has a question about revenue researched, charted and written up, in a fixed order.
  instructions: Report on sales.
  delegates: [researcher, illustrator, writer]
  flow:
    - {id: figures, agent: researcher, arguments: {task: "{{ input }}"}}
    - id: both
      parallel:
        - [{id: chart, agent: illustrator, arguments: {task: "Draw a chart for this. {{ input }}"}}]
        - [{id: text, agent: writer, arguments: {task: "Report on this. {{ steps.figures }}"}}]
  answer: {value: "{{ steps.text }} {{ steps.chart }}"}

- name: supervisor
  description: Plans the work on a question about revenue, and delegates each part.
  instructions: Answer questions about revenue by delegating. Give each agent all that it needs in its task.
  delegates: [researcher, illustrator, writer]
  plan: true
  review: {rounds: 1, instructions: Every figure in the answer must appear in a result.}
  summaries: true
  limits: {max_steps: 20}

- name: analysts
  description: Lets the three settle a question about revenue among themselves.
  instructions: The writer answers with the report, and asks the others for the figures and a chart.
  delegates: [writer, researcher, illustrator]
  team: {max_turns: 8}
