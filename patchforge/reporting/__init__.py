"""Present results: terminal, Markdown, HTML and the PR folder."""
