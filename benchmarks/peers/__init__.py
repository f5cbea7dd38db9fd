"""The thesis benchmark in other samplers. None of them is a dependency of the package."""
