"""The `tokenwire` command. Two subcommands need Python's view of the classes; the rest are C."""

import argparse
import contextlib
import gc
import importlib.util
import os
import signal
import sys
from pathlib import Path

import zmq

from tokenwire import _command
from tokenwire._codec import _export

_DEEPEST_JSON = 2048  # as in jansson


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tokenwire")
    commands = parser.add_subparsers(required=True)

    export = commands.add_parser(
        "export",
        description="Writes the layout of messages as a schema file, for the C library.",
        epilog="Examples: tokenwire export -o sglang.json; tokenwire export app.messages",
    )
    export.add_argument(
        "targets",
        nargs="*",
        metavar="MODULE[:CLASS]",
        help="your own Message classes; by default, the messages of the installed SGLang",
    )
    export.add_argument("-o", "--output", type=Path, metavar="FILE", help="by default, stdout")
    export.set_defaults(run=_run_export)

    doctor = commands.add_parser(
        "doctor",
        description="Says whether tokenwire would be on here, and what would be native.",
        epilog="Examples: SGLANG_USE_PICKLE_IPC=0 tokenwire doctor",
    )
    doctor.add_argument("--json", action="store_true", help="print JSON, for scripts")
    doctor.add_argument(
        "--strict", action="store_true", help="exit with 3 unless every part would be native"
    )
    doctor.add_argument(
        "--verify",
        action="store_true",
        help="compare the installed SGLang's code with ours, and print how to trust it",
    )
    doctor.set_defaults(run=_run_doctor)
    return parser


def _schema_of(targets: list[str]) -> _export.Json:
    from tokenwire.sglang._messages import _schema

    if targets:
        sys.path.insert(0, os.getcwd())  # as `python -m` has it
        classes = [cls for target in targets for cls in _export.find_messages(target)]
        return _export.of_classes(targets[0], list(dict.fromkeys(classes)))
    if importlib.util.find_spec("sglang") is None:
        raise ValueError("SGLang is not installed; name a module to export your own messages")
    return _schema.of_sglang()


def _run_export(arguments: argparse.Namespace) -> int:
    with contextlib.redirect_stdout(sys.stderr):  # a module may print as it is imported
        text = _export.dumps(_schema_of(arguments.targets))
    if arguments.output:
        arguments.output.write_text(text)
    else:
        sys.stdout.write(text)
    return 0


def _run_doctor(arguments: argparse.Namespace) -> int:
    from tokenwire.sglang._attach import _doctor

    with contextlib.redirect_stdout(sys.stderr):
        text, status = _doctor.run(
            as_json=arguments.json, strict=arguments.strict, verify=arguments.verify
        )
    print(text)
    return status


def _run_in_c() -> int:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's would wait for the C code to return
    gc.disable()  # JSON has no cycles
    sys.setrecursionlimit(_DEEPEST_JSON)
    _command.use_libzmq(sys.modules[zmq.backend.Socket.__module__].__file__ or "")
    return _command.run(os.fsencode(sys.executable), list(map(os.fsencode, sys.argv)))


def main() -> None:
    if sys.argv[1:2] not in (["doctor"], ["export"]):
        sys.exit(_run_in_c())
    arguments = _parser().parse_args()
    try:
        sys.exit(arguments.run(arguments))
    except (ImportError, AttributeError, OSError, TypeError, ValueError) as error:
        sys.exit(f"tokenwire: {error}")


if __name__ == "__main__":
    main()
