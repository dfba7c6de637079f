"""What is known of real servers: their profiles, and the words of their errors."""
