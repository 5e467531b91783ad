"""The `ttport` command: one thin module per command."""
