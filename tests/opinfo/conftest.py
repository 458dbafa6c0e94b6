from collections import Counter


def pytest_terminal_summary(terminalreporter, config):
    """Counts the samples by their outcome, and lists the ops that refuse some; with -v, also why."""
    reports = [report for kind in ("passed", "failed") for report in terminalreporter.stats.get(kind, [])]
    notes = [note for report in reports for note in report.user_properties]
    refusals = Counter(value for key, value in notes if key == "refused")
    samples, names = (sum(value for key, value in notes if key == kind) for kind in ("samples", "names"))
    if config.option.verbose > 0:
        for (name, reason), count in sorted(refusals.items()):
            terminalreporter.line(f"{name} refused {count}: {reason}")
    by_op = Counter(name for name, _ in refusals.elements())
    terminalreporter.line("Refused: " + ", ".join(f"{name} {count}" for name, count in by_op.most_common()))
    terminalreporter.line(
        f"{by_op.total()} of {samples} samples refused" + f"; {names} names exist" * bool(names)
    )
