"""The generative models, and the fast densities and algorithms that belong to each."""
