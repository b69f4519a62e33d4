"""LLVM for this host: IR text to object code, and object code to an address."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from dslc.compiler.native.ir import Module

_QUICK_CHARACTERS = 100_000
_library_numbers = itertools.count()


@dataclass(frozen=True)
class Loaded:
    """The function `entry` of some object code, which stays mapped while this record lives."""

    address: int
    library: Any


@cache
def _features() -> str:
    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them on some systems, and goes by the CPU's name
        return ""


@cache
def describe_host() -> str:
    """Everything about this machine that object code depends on."""
    versions = f"{llvmlite.__version__} {llvm.llvm_version_info}"
    return f"{llvm.get_process_triple()} {llvm.get_host_cpu_name()} {_features()} {versions}"


def register_width() -> int:
    """Doubles in one vector register."""
    features = _features().split(",")
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


@cache
def _target_machine(level: int) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(
        llvm.get_host_cpu_name(), _features(), opt=level, reloc="pic", codemodel="small"
    )


@cache
def _linker() -> Any:
    _target_machine(0)
    return llvm.create_lljit_compiler(use_jit_link=True)


def assemble(module: Module) -> bytes:
    """Python acts on Ctrl-C only between calls into LLVM, so a long one runs on another thread."""
    machine, text = _target_machine(2 if module.optimised else 0), str(module)
    if len(text) < _QUICK_CHARACTERS:
        return _assembled(machine, text)
    pool = ThreadPoolExecutor(1, "dslc-compiler")
    try:
        return pool.submit(_assembled, machine, text).result()
    finally:
        pool.shutdown(wait=False)


def _assembled(machine: Any, text: str) -> bytes:
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as parsed:
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        return bytes(machine.emit_object(parsed))


def load(object_code: bytes, beside: Loaded | None = None) -> Loaded:
    """Link against the C library and the exports of `beside`."""
    builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
    if beside:
        builder.add_jit_library(beside.library.name)
    library = builder.export_symbol("entry").link(_linker(), f"dslc{next(_library_numbers)}")
    return Loaded(library["entry"], library)
