"""Reading, writing and continuing a Chat Completions request."""
