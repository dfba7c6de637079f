"""Fast, safe decoding and translation of LLM streams."""
