"""The main command plans a grid, runs it and prints the results."""

from collections.abc import Sequence

from sweep.cli.dry_run import print_dry_run
from sweep.cli.without_pandas import start_arrow_without_pandas
from sweep.cluster.connect.connection import prestart_ray
from sweep.config.application import Application
from sweep.config.plan import make_plan
from sweep.engine.invocation import Invocation


def sweep_command(argv: Sequence[str]) -> int:
    """Run the main command. Return 1 if any point failed, and 0 otherwise."""
    application = Application(argv)
    if application.handle_info_flags():
        return 0
    invocation = Invocation(application, make_plan(application))
    if invocation.plan.settings.dry_run:
        print_dry_run(invocation)
        return 0

    cluster = invocation.plan.settings.cluster
    with prestart_ray(cluster.address, cluster.workers, invocation.local_gpus):  # Ray starts meanwhile
        from sweep.engine.run import Run
        from sweep.report.terminal.results import print_results
        from sweep.report.text import show

        start_arrow_without_pandas()
        run = Run(invocation)
        try:
            run.execute()
        finally:
            if run.table is not None and len(run.table):
                print_results(run.table)
                show([(f"Results: {run.path}", "")])
    return int(run.has_failures)
