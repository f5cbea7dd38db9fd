"""Linear algebra on a correlation matrix R. Nothing outside knows how R is stored."""
