"""Films of evaluated games."""
