"""From a file as people save it to numbers, and from labels back to a file."""
