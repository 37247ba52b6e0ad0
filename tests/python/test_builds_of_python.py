"""The package needs nothing that a common build of CPython leaves out.

CPython has a system call or a constant only if the C library that it was compiled against had it.
conda-forge, manylinux and python-build-standalone compile against glibc 2.17, so they can lack
whatever is newer, on any machine. Our extension is compiled where it is installed, and makes such
calls itself.
"""

import ast
import fnmatch
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[2] / "python"
OPTIONAL = """
    os.memfd_create os.MFD_* os.pidfd_* os.P_PIDFD os.PIDFD_* os.eventfd* os.EFD_* os.timerfd_*
    os.TFD_* os.getrandom os.GRND_* os.copy_file_range os.RWF_* os.statx* os.STATX_* os.setns
    os.unshare os.CLONE_* signal.pidfd_* fcntl.F_*_SEALS fcntl.F_SEAL_* fcntl.F_OFD_* fcntl.FICLONE*
    mmap.MADV_FREE mmap.MAP_FIXED_NOREPLACE select.EPOLLEXCLUSIVE socket.SO_INCOMING_*
    socket.TCP_NOTSENT_LOWAT socket.IPPROTO_MPTCP socket.AF_VSOCK socket.IPV6_DONTFRAG
    socket.IPV6_*PATHMTU
    bz2 lzma compression sqlite3 ssl readline curses tkinter dbm _test*
""".split()  # noqa: SIM905


def optional_names(source):
    """The names of OPTIONAL that `source` imports, or reads from a module."""
    nodes = list(ast.walk(ast.parse(source)))
    modules, used = {}, set()
    for node in nodes:
        if isinstance(node, ast.Import):
            modules |= {alias.asname or alias.name: alias.name for alias in node.names}
            used |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            used |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in modules:
            used.add(f"{modules[node.value.id]}.{node.attr}")
    return {name for pattern in OPTIONAL for name in fnmatch.filter(used, pattern)}


def test_the_package_uses_nothing_optional():
    found = {path: optional_names(path.read_text()) for path in SOURCES.rglob("*.py")}
    assert SOURCES / "tokenwire/__init__.py" in found
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("import os\ndef f(): os.memfd_create('x')", "os.memfd_create"),
        ("import fcntl as f\nf.F_ADD_SEALS", "fcntl.F_ADD_SEALS"),
        ("from os import pidfd_open as watch", "os.pidfd_open"),
        ("import lzma", "lzma"),
    ],
)
def test_each_way_to_use_a_name_is_seen(source, name):
    assert optional_names(source) == {name}
