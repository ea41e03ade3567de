"""What a command printed: collected in bounded memory, and shown as a terminal would."""
