"""What the guard knows of git. It reads git's files itself, and never runs git on the host."""
