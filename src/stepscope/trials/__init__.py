"""`race` and `tune`: running programs in turns, where they can leave no mark."""
