"""Choosing among models: by their evidence, by leave-one-out, and by held-out density.

It fits models through `inference`, or quickly by itself. The diagnostics and the layers above them
may import it.
"""
