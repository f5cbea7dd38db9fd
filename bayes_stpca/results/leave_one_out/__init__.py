"""Each sample's density given the other samples, their scores and the hyper-parameters.

All that a sample informs strongly is integrated out: the loadings, the mean, and its own scores and
noise scale. What is left depends little on any one sample, so importance sampling can leave it out.
`densities` is the way in, for `Fit`. `others` takes a sample out of the scores and the design,
`gaussian` and `selected` integrate out StPCA's and gsPPCA's loadings, and `quadrature` the rest.
"""
