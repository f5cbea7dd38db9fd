block_laplace = None
