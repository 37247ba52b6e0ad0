"""How tokenwire attaches to SGLang: the manifest of changes, its checks, and the doctor."""
