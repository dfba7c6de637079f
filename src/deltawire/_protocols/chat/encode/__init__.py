"""Writing a Chat Completions reply."""
