"""The command line: parse, call one function, print. Each command imports what it needs when it runs."""
