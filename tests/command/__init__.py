"""The tokenwire command, run as an operator runs it."""
