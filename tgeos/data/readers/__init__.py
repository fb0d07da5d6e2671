"""Readers for the files that a modeller already has."""
