"""Installs the package as users do."""
