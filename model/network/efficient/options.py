"""Checking a recipe's `attention_options`."""


def positive(name: str, value: object) -> int:
    """Return an option's value if it is a positive integer, and raise ValueError otherwise."""
    if type(value) is not int or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}")
    return value
