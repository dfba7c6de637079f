"""Writing a Messages reply."""
