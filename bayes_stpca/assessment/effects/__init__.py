"""What a fit says of each of its effects: the Bayes factor, the design's caveats, maps and words.

It joins the evidence of the components, which may take a refit, with that of the scan. The rest of
`assessment`, and the layers above it, may import it.
"""
