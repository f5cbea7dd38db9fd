"""A `Fit`: its labelled draws, its verdict, what it says of samples and effects, and its file.

The methods in `inference` build fits from here, and every layer above reads them.
"""
