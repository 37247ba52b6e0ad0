"""An import-only placeholder for SGLang's GPU kernel package.

SGLang imports kernels by name even when it serves on a CPU. Here every submodule and every
name can be imported, and calling one raises.
"""

import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

import torch

# Looked up in `torch.ops.sgl_kernel` when SGLang imports its Qwen-VL processor.
_OPERATORS = (
    "fused_qk_gemma_rmsnorm_cpu",
    "fused_qk_gemma_rmsnorm_with_gate_cpu",
    "fused_qkvzba_split_reshape_cat_contiguous_cpu",
    "fused_sigmoid_mul_cpu",
)


class _Missing(ModuleType):
    """Stands for a submodule, a class or a function."""

    def __getattr__(self, name: str) -> "_Missing":
        return _member(self.__name__, name)

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise RuntimeError(f"{self.__name__} was called, but sgl_kernel is only a placeholder")


class _Submodules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.startswith(f"{__name__}.") else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Missing(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def _member(owner: str, name: str) -> _Missing:
    if name.startswith("__"):  # inspect, pickle and torch probe every loaded module for these
        raise AttributeError(name)
    return _Missing(f"{owner}.{name}")


def __getattr__(name: str) -> _Missing:
    return _member(__name__, name)


__path__: list[str] = []
sys.meta_path.append(_Submodules())
for _operator in _OPERATORS:
    torch.library.define(f"{__name__}::{_operator}", "() -> ()")
