"""A program that prints how requests to an `sglang.Engine` end, under the plugin in `faults`.

It takes a server's arguments.
"""

import signal
import sys

MARK, END = "The engine's outcome for ", "The engine has no more outcomes"
FAULTS = ("cut-TokenizedGenerateReqInput", "cut-BatchTokenIDOutput", "cut-BatchStrOutput")


def outcome(engine, stream, **fields):
    sampling = {"temperature": 0, "max_new_tokens": 4, "ignore_eos": True}
    try:
        answer = engine.generate("Once", sampling, stream=stream, **fields)
        reason = (list(answer)[-1] if stream else answer)["meta_info"]["finish_reason"]
    except Exception as error:
        return repr(error)
    return f"{reason['type']}: {reason.get('message')}"


if __name__ == "__main__":
    import sglang
    from sglang.srt.server_args import prepare_server_args
    from sitecustomize import Unlisted

    with sglang.Engine(server_args=prepare_server_args(sys.argv[1:])) as engine:
        for way, stream in (("whole", False), ("streamed", True)):
            cases = {fault: {"rid": f"{fault}-{way}"} for fault in FAULTS}
            cases |= {"refused": {"session_params": {"replace": Unlisted(0.5)}}, "healthy": {}}
            for name, fields in cases.items():
                print(f"\n{MARK}{name} {way}: {outcome(engine, stream, **fields)}\n", end="")
        print(END)
        signal.pause()
