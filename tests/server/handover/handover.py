"""An SGLang plugin: on POST /hand_over the tokenizer manager gives up its two endpoints."""

import multiprocessing


def register():
    if multiprocessing.parent_process() is not None:
        return
    import zmq
    from sglang.srt.entrypoints import http_server

    @http_server.app.post("/hand_over")
    async def hand_over():
        manager = http_server._global_state.tokenizer_manager
        sockets = (manager.send_to_scheduler, manager.recv_from_detokenizer)
        endpoints = [socket.getsockopt_string(zmq.LAST_ENDPOINT) for socket in sockets]
        for socket in sockets:
            socket.close(linger=0)  # its peers then reconnect to whoever binds the endpoint
        return {"endpoints": endpoints, "vocab_size": manager.model_config.vocab_size}
