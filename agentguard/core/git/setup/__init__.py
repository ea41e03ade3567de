"""Git as the person has set it up: their settings, and what becomes of each."""
