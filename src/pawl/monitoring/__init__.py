"""Whether agents still behave as they did: baselines, alerts, review and telemetry, all derived from the journal."""
