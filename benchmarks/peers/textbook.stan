// StPCA as the textbook has it: non-centred loadings, and a Cholesky factor of K at every step.
data {
  int n, d, k;
  matrix[n, d] X;
  array[d] vector[2] locations;
  vector[4] prior_loc, prior_scale;
}
parameters {
  vector<lower=0>[4] hyper;  // Noise variance, signal variance, nugget, length.
  matrix[d, k] white;
  matrix[n, k] scores;
}
model {
  matrix[d, d] K = add_diag(gp_exp_quad_cov(locations, sqrt(hyper[2]), hyper[4]), hyper[3]);
  matrix[d, k] W = cholesky_decompose(K) * white;
  hyper ~ lognormal(prior_loc, prior_scale);
  to_vector(white) ~ std_normal();
  to_vector(scores) ~ std_normal();
  to_vector(X) ~ normal(to_vector(scores * W'), sqrt(hyper[1]));
}
