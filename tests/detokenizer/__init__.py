"""The native detokenizer beside SGLang's own, in this process, on real sockets."""
