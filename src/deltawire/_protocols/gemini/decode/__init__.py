"""Reading a Gemini reply."""
