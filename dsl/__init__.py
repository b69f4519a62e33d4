"""Text to `Model`: the grammar, name and shape checks, expressions and diagnostics."""
