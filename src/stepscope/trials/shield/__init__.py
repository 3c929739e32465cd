"""What keeps a program that is run many times from changing anything, or outliving us."""
