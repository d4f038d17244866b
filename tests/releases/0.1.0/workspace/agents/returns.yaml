{
 "name": "returns",
 "instructions": "Be brief.",
 "tools": [
  "lookup"
 ],
 "flow": [
  {
   "id": "order",
   "tool": "lookup"
  },
  {
   "id": "late",
   "when": "steps.order.paid == 0",
   "tool": "lookup"
  },
  {
   "id": "wording",
   "model": {
    "prompt": "{{ input }}"
   }
  },
  {
   "id": "check",
   "approval": {},
   "arguments": {
    "wording": "{{ steps.wording }}"
   }
  }
 ]
}