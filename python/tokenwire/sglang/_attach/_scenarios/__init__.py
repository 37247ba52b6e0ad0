"""Seeded traffic that goes through SGLang's own code and through ours, with the results compared.

`tokenwire doctor --verify` runs these on the installed SGLang, and so do the tests. A scenario is
a function of a seed that raises `DifferenceError`. These modules import SGLang and PyTorch.
"""
