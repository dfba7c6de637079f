"""Reading a Chat Completions reply."""
