"""What every layer shares: errors, results, the neutral request and the base classes."""
