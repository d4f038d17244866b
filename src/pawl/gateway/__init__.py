"""The data gateway: who is calling, what they may see and use, and the masking of what enters.

Start at `gateway.Gateway`, which holds the parts: `identity`, `masking` and `quotas`.
"""
