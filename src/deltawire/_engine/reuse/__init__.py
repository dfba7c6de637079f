"""Converting only what is new in a long request. `request.py` explains the whole."""
