"""The figures, the three verdicts and the HTML report."""
