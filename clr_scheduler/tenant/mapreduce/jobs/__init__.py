"""The jobs that come built in. Each module is one, but for ``points``."""
