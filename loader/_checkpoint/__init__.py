"""Where an iterator stands, how that is stored, and what then remains of each source."""
