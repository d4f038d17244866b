# yaml-language-server: $schema=../.pawl/schemas/tool.json
# Imported from Helpdesk: POST /tickets/{ticket}/close
# Review the effect, which is guessed from the method: write send if the call reaches a person or an outside address.
# Review the descriptions too, since the model reads them.
name: close_ticket
description: Close one ticket
effect: write
parameters:
  type: object
  properties:
    ticket: {type: integer}
    reason: {type: string, description: Why it is closed., maxLength: 200}
  required: [ticket, reason]
http:
  method: POST
  url: http://127.0.0.1:9002/tickets/{ticket}/close
