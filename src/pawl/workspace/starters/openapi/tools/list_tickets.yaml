# yaml-language-server: $schema=../.pawl/schemas/tool.json
# Imported from Helpdesk: GET /tickets
# Review the effect, which is guessed from the method: write send if the call reaches a person or an outside address.
# Review the descriptions too, since the model reads them.
name: list_tickets
description: List the tickets
effect: read
parameters:
  type: object
  properties:
    status:
      type: string
      description: 'Default: "open".'
      enum: [open, closed]
http:
  method: GET
  url: http://127.0.0.1:9002/tickets
