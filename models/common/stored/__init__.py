"""A ported network in one file: `Ported.save` and `ttport.load`."""
