"""What `launch` and `wrap` set up around an agent's own client."""
