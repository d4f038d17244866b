"""The optional model that finds people's names in free text. It is turned on by `masking.presidio`."""
