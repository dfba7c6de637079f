"""Writing a Gemini reply."""
