"""The `dslc` command. It exits 0 for a sound result, 1 for a failed one and 2 for a wrong model."""

from __future__ import annotations

import atexit
import errno
import functools
import gc
import importlib
import io
import os
import sys
import warnings

import typer

from dslc import terminal
from dslc.dsl.errors import ModelError
from dslc.interrupts import ending_promptly

app = typer.Typer(
    help="Checked answers to continuous-time stochastic control problems.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
COMMANDS = (
    "solve",
    "derive",
    "check",
    "simulate",
    "eval",
    "adapt",
    "sweep",
    "export",
    "report",
    "examples",
)
for name in COMMANDS:
    app.command(name=name)(importlib.import_module(f"dslc.commands.{name}").command)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        print("dslc", metadata.version("dslc"))
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", help="Show the version.", callback=_show_version
    ),
) -> None:
    pass


@ending_promptly()
def main() -> None:
    # The matrices here are small, and waking BLAS's threads costs more than they save.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage, and searching them takes a tenth of a small solve.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8")
    say_once = functools.cache(terminal.say)
    warnings.showwarning = lambda message, *_, **__: say_once(f"warning: {message}", "yellow")
    try:
        try:
            app(prog_name="dslc")
        finally:
            sys.stdout.flush()
    except ModelError as error:
        terminal.show_error(error)
        sys.exit(2)
    except MemoryError:
        hint = "use fewer states, paths or steps, or a looser --tol"
        terminal.show_error(ModelError("there is not enough memory for this", hint=hint))
        sys.exit(1)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        # What is left in the buffer would fail again as Python exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno != errno.EPIPE:
            terminal.show_error(ModelError(f"cannot write the output: {error.strerror}"))
        sys.exit(1)
