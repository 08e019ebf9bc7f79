"""What several packages share: errors, text, YAML, TLS and files."""
