"""An aggregate's past, computed from its table's history alone."""
