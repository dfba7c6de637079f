"""Writing a Responses reply."""
