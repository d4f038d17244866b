"""The syntax, data types and functions of CEL with exact decimals. `pawl.domain.expressions` evaluates it.

No CEL library has decimals, and money cannot be added in binary floating point. `benchmarks/cel` runs the
specification's conformance cases against this package and against those libraries.
"""
