"""Numbers and tables as text, Markdown, HTML or LaTeX. What a user has named stays text in each."""
