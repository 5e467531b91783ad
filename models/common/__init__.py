"""What every model shares: graph, plans, backends and checks. Never imports a model."""
