"""The algorithms that were published with the models, apart from the exact posteriors."""
