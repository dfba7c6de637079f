"""Reading, writing and continuing a Responses request."""
