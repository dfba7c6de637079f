"""The neutral request, profiles, and the base classes of request readers and writers."""
