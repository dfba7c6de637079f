"""Reading, writing and continuing a Messages request."""
