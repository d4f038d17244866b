"""What waits for people, who may decide it, and their decisions."""
