"""Targets for data with missing cells.

`paths` makes the one choice among them: `by_feature` and `dense` integrate the cells out, and
`augmented` holds one completion at a time. `conditional` gives the noise in a sample's gaps, which
prediction uses too. The other targets and the layers above them import this package.
"""
