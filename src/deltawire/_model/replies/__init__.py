"""The base classes of decoders and encoders, and the rules for what a client is shown."""
