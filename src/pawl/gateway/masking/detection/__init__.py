"""Detection of personal data and secrets in text, with no memory of what was found.

Start at `detector`, which runs every recogniser. `fields`, `text_forms` and `vocabulary` serve them all.
"""
