"""Extracts subject-relation-object facts from English text. This is the only package that needs spaCy."""
