"""Reading, writing and continuing a Gemini request."""
