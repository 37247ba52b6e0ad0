"""The native routers, in place of SGLang's Python loops."""
