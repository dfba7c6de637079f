"""Filters, which stand between a decoder and whoever is shown its events."""
