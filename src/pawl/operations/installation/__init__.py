"""Setting Pawl up, checking it, and moving what it has stored."""
