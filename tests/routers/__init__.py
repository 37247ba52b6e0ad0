"""The native routers beside SGLang's own, and the `tokenwire route` command."""
