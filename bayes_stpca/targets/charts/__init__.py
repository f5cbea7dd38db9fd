"""Coordinates for the scores that remove their rotation, which every model's target shares.

A *frame* is what a pilot found out: a basis of the rows whose first k columns lie near the
components, with their sizes. A component is *anchored* if it stands clear of the next direction,
and is otherwise *weak*. The *chart* maps free numbers to scores in a frame. `stretch` and
`expansion` adapt it to weak components, and `coordinates` adds the hyper-parameters and the noise
scales. The rest of `targets` and the layers above may import it.
"""
