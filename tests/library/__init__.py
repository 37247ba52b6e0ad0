"""The C library, from outside. `make` must have built it."""
