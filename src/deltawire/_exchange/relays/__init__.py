"""The ways in which a streamed reply is carried from an upstream to its client."""
