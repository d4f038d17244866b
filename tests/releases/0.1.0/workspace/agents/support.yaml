{
 "name": "support",
 "instructions": "Help the customer.",
 "tools": [
  "lookup",
  "refund",
  "note",
  "send_email"
 ],
 "description": "Answers customers, and refunds their orders.",
 "ask_user": true
}