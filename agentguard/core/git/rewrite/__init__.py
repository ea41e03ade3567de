"""Change what a plan does to a repository: replay its commits, take things out of them, sign them."""
