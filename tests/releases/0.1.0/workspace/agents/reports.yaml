{
 "name": "reports",
 "instructions": "Summarise.",
 "tools": [
  "lookup"
 ]
}