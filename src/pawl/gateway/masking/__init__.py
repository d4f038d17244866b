"""Masking, which replaces personal data and secrets with placeholders and keeps the values encrypted.

`scanner` finds values, `masker` replaces them in a run's events, and `vault` stores them.
`masked_fields` lists the fields of each event that are masked.
"""
