"""The scan: whether a term changes the features, where, and by how much.

A marker is usually one small peak, which no component holds. So every window of neighbouring
features is regressed on the term, with and without the components' scores. It is all plain NumPy,
and takes the scores of any fit, quick or exact. `results` and the layers above may import it.
"""
