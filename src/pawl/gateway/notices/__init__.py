"""The crossing to webhooks and mail."""
