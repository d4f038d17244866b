# No effect starts outside Monday to Friday, 09:00 to 18:00, in the workspace's time zone, even if it has been approved.
# It knows no holidays, and allows nothing by itself.
rules:
  - id: hours.closed
    effects: [write, send, delete]
    when: now.getDayOfWeek() in [0, 6] || now.getHours() < 9 || now.getHours() >= 18
    decision: deny
    reason: Changes are made only on weekdays from 09:00 to 18:00.
