defaults:
  - _self_
  - stop: precision
  - experiment: null

task: reduction  # a built-in name, FILE.py or FILE.py:NAME
device: auto     # cuda or cpu
timer: null      # hot, cold or wall; null is the task's own
verify: ends     # each or off
repeats: 1
seed: 42
where: null      # keep the points where this expression over axes holds
out: null        # the run's folder; null is a new one in results/
timeout: 120     # seconds for one point
dry_run: false

cluster:
  address: null      # local, inline, auto, HOST:PORT or ray://HOST:PORT; null is RAY_ADDRESS, else local
  workers: null      # null is every GPU, or 1 on the CPU
  gpu_model: null    # words of the card's name
  each: null         # model or gpu: measure every point once on each
  isolation: worker  # or point
  wait: 600          # seconds to wait while no GPU can be had

hydra:
  sweeper:
    _target_: hydra_plugins.sweep_grid.GridSweeper
  help:
    template: |
      Measure GPU kernels over a grid of parameters.

        sweep -m dtype=double,uint teams=208,10400    every combination of these values
        sweep -m task=my.py 'n=geom(1Ki,1Gi,4)'       your own task, over a geometric range
        sweep experiment=xteam_quick                  a named grid

      == Subcommands ==
        tasks [FILE.py]                    tasks with their axes and defaults, and experiments
        report RUN... [--out DIR]          merge runs; write results.arrow and report.html
        best RUN --over teams,threads      the fastest setting of those axes
        compare BASE NEW                   faster, slower, same or unsure for each point
        export RUN FILE                    .parquet, .csv or .json
        doctor [cluster.address=...]       what each machine has, and what to install

      == Config groups (group=option) ==
      $APP_CONFIG_GROUPS
      == Keys (key=value; a task's axes are keys too) ==
      $CONFIG
      Hydra's own flags are listed by --hydra-help.
