{
 "name": "crew",
 "instructions": "Work together.",
 "delegates": [
  "reports",
  "support"
 ],
 "team": true
}