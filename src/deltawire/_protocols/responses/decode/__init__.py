"""Reading a Responses reply."""
