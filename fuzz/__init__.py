"""Fuzz targets for our own parsers."""
