"""Find the best texts for a query, and score how well that went."""
