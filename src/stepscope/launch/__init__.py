"""What `stepscope run` puts into a child process."""
