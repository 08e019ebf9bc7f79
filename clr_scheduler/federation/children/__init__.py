"""The kinds of child that a gateway can have: a cloud, or another gateway."""
