// StPCA in a Kronecker eigenbasis, with the scores integrated out: see expert_inputs in problem.py.
data {
  int n, d, k, m, side, lengths;
  matrix[side, m] basis;
  matrix[side, side] squared_distance;
  matrix[n, m * m] inside;
  matrix[n, n] outside;
  real total, precision;
  vector[m * m] speed;
  vector[3 + lengths] prior_loc, prior_scale, unit;
}
transformed data {
  matrix[k, k] triangle = rep_matrix(0, k, k);
  vector[k] powers;
  for (j in 1:k) {
    triangle[j:k, j] = rep_vector(1, k - j + 1);
    powers[j] = d - m * m - n - j;
  }
}
parameters {
  vector[3 + lengths] scaled;
  matrix[m * m, k] raw;
  matrix[n, k] seen;
  matrix[k, k] unseen;  // Its lower triangle is Bartlett's factor.
}
transformed parameters {
  vector[3 + lengths] hyper = exp(unit .* scaled);  // Noise, signal, nugget, lengths.
  matrix[k, k] gram;  // W'W
  real log_density;
  {
    array[lengths] matrix[m, m] axes;
    array[lengths] vector[m] values;
    for (a in 1:lengths) {
      (axes[a], values[a]) = eigendecompose_sym(
          quad_form_sym(exp(squared_distance * (-0.5 / square(hyper[3 + a]))), basis));
      for (i in 1:m) {
        if (axes[a, i, i] < 0) axes[a, :, i] = -axes[a, :, i];
      }
    }
    // Matrices are stored by column, so the image's last axis comes first.
    vector[m * m] variance = hyper[2] * to_vector(values[lengths] * values[1]') + hyper[3];
    vector[m * m] shrink = speed .* inv_sqrt(1 + precision * variance);
    matrix[m * m, k] white = diag_pre_multiply(shrink, raw);
    matrix[m * m, k] own = diag_pre_multiply(sqrt(variance), white);
    matrix[m * m, k] fixed;
    for (j in 1:k) {
      fixed[:, j] = to_vector(axes[lengths] * to_matrix(own[:, j], m, m) * axes[1]');
    }
    gram = crossprod(own) + hyper[3] * (crossprod(seen) + tcrossprod(triangle .* unseen));
    matrix[n, k] projected = inside * fixed + sqrt(hyper[3]) * (outside * seen);
    matrix[k, k] root = cholesky_decompose(add_diag(gram, hyper[1]));
    real explained = dot_self(to_vector(mdivide_left_tri_low(root, projected')));
    log_density = k * sum(log(shrink)) - 0.5 * dot_self(to_vector(white))
                  - 0.5 * n * (d - k) * log(hyper[1]) - n * sum(log(diagonal(root)))
                  - 0.5 * (total - explained) / hyper[1];
  }
}
model {
  scaled ~ normal(prior_loc ./ unit, prior_scale ./ unit);
  to_vector(seen) ~ std_normal();
  to_vector(unseen) ~ std_normal();
  target += dot_product(powers, log(diagonal(unseen))) + log_density;
}
