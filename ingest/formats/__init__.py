"""Parsers of the supported catalog and log formats."""
