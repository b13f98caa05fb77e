"""One module for each command of the table in `popkit.tools.cli`."""
