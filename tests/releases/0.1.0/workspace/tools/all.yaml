[
 {
  "name": "lookup",
  "effect": "read",
  "parameters": {
   "type": "object",
   "properties": {
    "order": {
     "type": "integer"
    }
   },
   "required": []
  },
  "http": {
   "method": "POST",
   "url": "${SERVICE_URL}/lookup"
  },
  "description": "Look an order up.",
  "result": {
   "trusted": [
    "order",
    "paid",
    "status"
   ]
  }
 },
 {
  "name": "refund",
  "effect": "write",
  "parameters": {
   "type": "object",
   "properties": {
    "order": {
     "type": "integer"
    },
    "amount": {
     "type": "number",
     "exclusiveMinimum": 0,
     "description": "In euros."
    },
    "reason": {
     "type": "string",
     "enum": [
      "returned",
      "damaged",
      "goodwill"
     ]
    },
    "notify": {
     "type": "string"
    },
    "note": {
     "type": "string"
    }
   },
   "required": [
    "order",
    "amount"
   ]
  },
  "http": {
   "method": "POST",
   "url": "${SERVICE_URL}/refund"
  },
  "description": "Pay money back to the customer.",
  "reveal": [
   "notify"
  ]
 },
 {
  "name": "note",
  "effect": "write",
  "parameters": {
   "type": "object",
   "properties": {
    "text": {
     "type": "string"
    }
   },
   "required": []
  },
  "http": {
   "method": "POST",
   "url": "${SERVICE_URL}/note"
  },
  "idempotent": true
 },
 {
  "name": "send_email",
  "effect": "send",
  "parameters": {
   "type": "object",
   "properties": {
    "to": {
     "type": "string"
    },
    "text": {
     "type": "string"
    }
   },
   "required": [
    "to",
    "text"
   ]
  },
  "http": {
   "method": "POST",
   "url": "${SERVICE_URL}/send_email"
  },
  "reveal": [
   "to"
  ]
 }
]