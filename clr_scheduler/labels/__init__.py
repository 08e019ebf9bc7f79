"""Security labels and task filters.

They follow sections 3 and 6 of Chapin and Spafford, "Support for Security in
Distributed Systems Using MESSIAHS".
"""
