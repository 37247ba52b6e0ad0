"""An SGLang plugin that gives the server the endpoints in TEST_ENDPOINTS.

SGLang picks TCP itself only with data-parallel attention, and then picks the ports too.
"""

import dataclasses
import json
import multiprocessing
import os


def register():
    from sglang.srt.server_args import PortArgs

    stock, endpoints = PortArgs.init_new, json.loads(os.environ["TEST_ENDPOINTS"])
    if multiprocessing.parent_process() is None:
        PortArgs.init_new = lambda *args, **kwargs: dataclasses.replace(
            stock(*args, **kwargs), **endpoints
        )
