"""The server side of a gateway: its API, database and background work."""
