"""Plan the live migrations that take mixed hosts apart into shards."""
