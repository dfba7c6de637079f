"""What every layer and the compiled core stand on: errors, enums, losses and settings."""
