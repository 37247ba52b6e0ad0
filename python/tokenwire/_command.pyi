"""The command's C code. Private."""

def use_libzmq(path: str, /) -> bool: ...
def run(python: bytes, argv: list[bytes], /) -> int:
    """Returns the exit status, or ends the process itself. `python` runs `doctor` and `export`."""
