"""Decoding, translation and conversion. No I/O."""
