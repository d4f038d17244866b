{
 "name": "closing",
 "instructions": "Close the month.",
 "plan": {
  "approval": {}
 },
 "judge": true,
 "review": true,
 "delegates": [
  "reports"
 ]
}