"""What a long call prints where there is no terminal."""

from bayes_stpca._progress import Progress


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def test_each_step_is_printed_once(capsys):
    progress = Progress(clock=Clock())
    for k in range(5):
        progress.prefix = f"Trying k = {k}: "
        progress.stage("Searching")
        progress.stage("Sampling")
    progress.prefix = ""
    for step in ("Searching", "Sampling", "Searching"):
        progress.stage(step)
    assert capsys.readouterr().err.splitlines() == [
        "Trying k = 0...",
        "Searching...",
        "Sampling...",
    ]


def test_a_slow_series_of_fits_is_not_silent(capsys):
    clock = Clock()
    progress = Progress(clock=clock)
    for k in range(3):
        progress.prefix = f"Trying k = {k}: "
        progress.stage("Sampling")
        clock.now += 30
    assert len(capsys.readouterr().err.splitlines()) == 3


def test_the_time_left_leaves_out_a_slow_first_step(capsys):
    clock = Clock()
    progress = Progress(clock=clock)
    progress.stage("Sampling", 200)
    clock.now = 500.0
    for _ in range(200):
        progress.advance()
        clock.now += 0.5
    assert capsys.readouterr().err.splitlines() == [
        "Sampling...",
        "Sampling: about 2 min left",
        "Sampling: about 40 s left",
    ]


def test_lines_are_printed_as_they_are_but_cannot_steer_a_terminal(capsys):
    Progress().say("[bold]a\x1b[2J", "b" * 200)
    Progress(False).say("unseen")
    assert capsys.readouterr().err.splitlines() == ["[bold]a\\x1b[2J", "b" * 200]
