{
 "rules": [
  {
   "id": "reads",
   "effects": [
    "read"
   ],
   "decision": "allow"
  },
  {
   "id": "notes",
   "tools": [
    "note"
   ],
   "decision": "allow"
  },
  {
   "id": "small",
   "tools": [
    "refund"
   ],
   "when": "args.amount <= 100",
   "decision": "allow"
  },
  {
   "id": "large-refunds",
   "tools": [
    "refund"
   ],
   "when": "args.amount > 100",
   "decision": "approve",
   "reason": "Refunds above 100 need two approvers.",
   "approval": {
    "count": 2,
    "expires": "4h"
   }
  },
  {
   "id": "outgoing-mail",
   "tools": [
    "send_email"
   ],
   "decision": "approve",
   "reason": "A person reads every outgoing email.",
   "approval": {
    "expires": "45m"
   }
  }
 ]
}