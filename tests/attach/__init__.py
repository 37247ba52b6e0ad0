"""How tokenwire attaches to SGLang: the manifest, digests, the log line and the doctor."""
