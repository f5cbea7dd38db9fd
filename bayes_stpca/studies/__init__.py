"""Replicated experiments: a function called over a grid of settings, in a folder that resumes.

`runner` is `run_study`, with `tasks` for one call, `backends` for where it runs and `folder` for
what is kept. `catalogue` names the papers' experiments, whose plans are in `thesis`, `ladder`,
`selection` and `classification`. A lab's own study is the job of `analysis`, not of this package.
Only `cli` may import it.
"""
