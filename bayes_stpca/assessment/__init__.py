"""What follows from one fit: its effects, its validation, its checks, and those in words.

`assess` computes all of it once, into an immutable `Assessment`. The report, the analysis and the
command line import this package, and only draw, save or print what it found.
"""
