# yaml-language-server: $schema=../.pawl/schemas/agent.json
name: helpdesk
description: Finds tickets, and closes them.
instructions: |
  You look after a helpdesk. Find tickets with list_tickets; never guess them.
  Close a ticket only when the task asks for it.
tools: [list_tickets, close_ticket]
limits: {max_steps: 6, timeout: 5m}

# Only models without native tool calling are shown these.
examples:
  - task: Which tickets are closed?
    steps:
      - tool: list_tickets
        arguments: {status: closed}
        result: [{id: 8, subject: The door badge fails, status: closed}]
    answer: "One ticket is closed: 8, The door badge fails."
  - task: The projector works again. Close its ticket.
    steps:
      - tool: list_tickets
        arguments: {status: open}
        result: [{id: 6, subject: Mail is slow, status: open}, {id: 7, subject: The projector is dark, status: open}]
      - tool: close_ticket
        arguments: {ticket: 7, reason: The projector works again.}
        result: {id: 7, subject: The projector is dark, status: closed}
    answer: Ticket 7 is closed.
