"""`python -m tokenwire`: the commands that need Python's view of the classes."""

import argparse
import contextlib
import importlib.util
import sys
from pathlib import Path

from tokenwire import __version__
from tokenwire._codec import _export
from tokenwire.sglang import _doctor, _schema


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tokenwire")
    parser.add_argument("--version", action="version", version=f"tokenwire {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    summary = "write the layout of messages as a schema file, for the C library"
    export = commands.add_parser("export", help=summary, description=summary)
    export.add_argument(
        "targets",
        nargs="*",
        metavar="MODULE[:CLASS]",
        help="your own Message classes; by default, the messages of the installed SGLang",
    )
    export.add_argument("-o", "--output", type=Path, metavar="FILE", help="by default, stdout")
    export.set_defaults(run=_run_export)

    summary = "say whether tokenwire would be on in this environment, and how"
    doctor = commands.add_parser("doctor", help=summary, description=summary)
    doctor.add_argument("--json", action="store_true", help="print JSON, for scripts")
    doctor.set_defaults(run=_run_doctor)
    return parser


def _schema_of(targets: list[str]) -> _export.Json:
    if targets:
        classes = [cls for target in targets for cls in _export.find_messages(target)]
        return _export.of_classes(targets[0], list(dict.fromkeys(classes)))
    if importlib.util.find_spec("sglang") is None:
        raise ValueError("SGLang is not installed; name a module to export your own messages")
    return _schema.of_sglang()


def _run_export(arguments: argparse.Namespace) -> None:
    with contextlib.redirect_stdout(sys.stderr):  # a module may print as it is imported
        text = _export.dumps(_schema_of(arguments.targets))
    if arguments.output:
        arguments.output.write_text(text)
    else:
        sys.stdout.write(text)


def _run_doctor(arguments: argparse.Namespace) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        report = _doctor.examine()
    print(report.as_json() if arguments.json else report.as_text())
    sys.exit(report.exit_status())


def main() -> None:
    arguments = _parser().parse_args()
    try:
        arguments.run(arguments)
    except (ImportError, AttributeError, OSError, TypeError, ValueError) as error:
        sys.exit(f"tokenwire: {error}")


if __name__ == "__main__":
    main()
