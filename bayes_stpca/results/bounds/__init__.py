"""What the bounds of a new sample's censored cells add to its observed ones, given one draw.

`chunks` lays the cells out, and `propagation` turns their bounds into Gaussian terms of the
sample's `Projection`. Only `results.prediction` imports them.
"""
