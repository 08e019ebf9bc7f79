"""Everything that knows Nova's scheduler objects and its options."""
