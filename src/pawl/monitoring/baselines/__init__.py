"""What is normal for each agent, and alerts when it changes."""
