"""The main command: plan a grid, run it, print the table."""

from collections.abc import Sequence

from sweep.cli.call import Call
from sweep.grid.application import Application


def sweep_command(argv: Sequence[str]) -> int:
    application = Application(argv)
    if application.answer_flags():
        return 0
    call = Call(application)
    if call.plan.settings.dry_run:
        from sweep.cli.dry_run import print_dry_run

        print_dry_run(call)
        return 0

    from sweep.cli.session import Session
    from sweep.report.terminal import print_results

    session = Session(call)
    try:
        session.run()
    finally:
        if session.table is not None and len(session.table):
            print_results(session.table)
            print(f"Results: {session.path}")
    return int(session.has_failures)
