"""One module per command. Its `main` takes the options and returns the result to print."""
