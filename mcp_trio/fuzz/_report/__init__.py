"""What a run leaves behind: findings, summaries and files."""
