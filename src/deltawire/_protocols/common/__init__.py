"""What several protocols spell alike. No protocol imports another, only this."""
