"""A plan's commits, each as a review of its own."""

from agentguard.core import git
from agentguard.core.review.snapshot import Review

Commit = git.NewCommit


def commits_of(review: Review) -> list[Commit]:
    """Parents first."""
    return git.new_commits(review.view) if review.git_lines else []


def review_of_commit(review: Review, commit: Commit) -> Review:
    return Review(review.name, review.digest, review.view, git.commit_changes(review.view, commit))
