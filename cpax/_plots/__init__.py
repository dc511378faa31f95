"""What `cpax.plot` draws with."""
