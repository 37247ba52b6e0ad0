"""The SGLang plugin. Once the package is installed, `SGLANG_USE_PICKLE_IPC=0` turns it on."""

from tokenwire.sglang._attach._install import install

__all__ = ["install"]
