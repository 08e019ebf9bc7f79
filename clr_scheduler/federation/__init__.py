"""Description vectors, the messages between gateways, and their client.

``gateway`` is the server side, and ``children`` holds the kinds of child that
a gateway passes tasks to. ``config`` and ``records`` are what those two share.
"""
