"""Annotations to type tables, the allow list, and the public `Codec`."""
