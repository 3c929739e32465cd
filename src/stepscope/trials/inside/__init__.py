"""What runs in the program's own processes. It needs only the standard library and torch."""
