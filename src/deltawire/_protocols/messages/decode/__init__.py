"""Reading a Messages reply."""
