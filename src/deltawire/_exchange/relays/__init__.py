"""The relays, which carry a reply from an upstream to its client. `base.py` has the interface."""
