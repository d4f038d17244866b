"""CEL's numbers, timestamps and durations, with exact arithmetic in place of binary floating point.

A double is a float, which stands for its shortest decimal, or a Fraction, which arithmetic gives. Ints and doubles mix,
because JSON writes an amount as 100 on one day and as 100.5 on the next.
"""

WRONG_TYPES = "it mixes values of different types"
WRONG_VALUE = "a function is given a value that it cannot take"
OVERFLOW = "it divides by zero, or a number overflows"


class ExpressionError(ValueError):
    """A CEL expression cannot be compiled or evaluated. The message never quotes a variable's value."""
