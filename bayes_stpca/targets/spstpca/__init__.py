"""SpStPCA's density and its point estimate."""
