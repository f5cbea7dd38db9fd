"""Each effect's Bayes factor."""
