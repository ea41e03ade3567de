"""What knows nothing of plans: text, display, storage and the line diff."""
