defaults:
  - _self_
  - stop: precision
  - experiment: null

task: reduction  # a built-in name, FILE.py or FILE.py:NAME
device: auto     # cuda or cpu
timer: null      # hot, rotate, cold, trace or wall; null is the task's own
verify: ends     # each or off
repeats: 1
seed: 42
where: null      # keep the points where this expression over axes holds
out: null        # the run's folder; null is a new one in results/
timeout: 120     # seconds for one point
dry_run: false

cluster:
  address: null      # local, inline, slurm, auto, HOST:PORT or ray://HOST:PORT; null is RAY_ADDRESS, else local
  workers: null      # null is every GPU, or 1 on the CPU
  gpu_model: null    # words that the GPU's name must contain
  exclude: null      # hosts, and UUIDs of GPUs, to leave alone
  each: null         # model or gpu: measure every point once on each
  isolation: worker  # or point
  wait: 600          # seconds to wait while no GPU is available
  compilers: null    # the maximum compiler processes on a node; null is 14 for each GPU, and 0 is none

hydra:
  sweeper:
    _target_: hydra_plugins.sweep_grid.GridSweeper
  help:
    template: |
      Measure, compare and tune GPU kernels.

        sweep -m dtype=double,uint teams=208,10400    every combination of these values
        sweep -m task=my.py 'n=geom(1Ki,1Gi,4)'       your own task, over a geometric range
        sweep experiment=xteam_quick                  a named grid
        sweep -m n=1Mi,1Gi baseline.impl=cupy         each point's speed-up over a baseline

      == Subcommands ==
        tune OVERRIDES                     search the tuning axes, or triton.autotune's configs
        bisect GOOD BAD OVERRIDES          the first commit that is slower
        tasks [FILE.py]                    tasks with their axes and defaults, and experiments
        report RUN... [--out DIR]          merge runs; write results.arrow and report.html
        best RUN --over teams,threads      the fastest setting of those axes
        best RUN --across n                one setting for all values of those axes
        compare BASE NEW                   faster, slower, same or unsure for each point
        compare RUN                        the same, from one run's baselines
        history RUN... [--out DIR]         the commits at which each point changed
        export RUN... FILE                 .parquet, .csv, .json, or Triton's winners as .py
        doctor [cluster.address=...]       what each machine has, and what to install

      == Config groups (group=option) ==
      $APP_CONFIG_GROUPS
      == Keys (key=value; a task's axes are keys too) ==
      $CONFIG
      == More keys ==
        baseline.AXIS=VALUE                time each point against the one that has this value
        baseline.task=FILE                 or against the same point of another task
        baseline.git=REV                   or against the same point as of that commit
        git=REV, git=A..B                  take the task from a commit, or from each commit of a range
        energy.time=1s                     measure energy for this long at each point; 0 by default
        tune.over=threads,unroll           the axes that `sweep tune` searches; the task's by default
        tune.budget=100                    for each problem: a count of settings, a time such as 2min, or all
        tune.by=energy_j                   the column to minimise; the time by default
        tune.start_from=RUN                an earlier run to learn from

      From Python, sweep.bench(function) times one call.
      Hydra's own flags are listed by --hydra-help.
