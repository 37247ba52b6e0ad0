"""Frames over sockets: sending, keys, shared memory and recording."""
