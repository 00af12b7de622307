# Any other argument of Lightning's Trainer can be given too, such as trainer.gradient_clip_algorithm.
accelerator: auto  # auto, cpu or gpu
devices: 1         # processes on each machine: a number, auto, or a list of GPUs
num_nodes: 1
threads: null      # CPU threads for each process; null shares out the cores
progress: true

max_epochs: null   # sets solver.epochs, or solver.sweeps
max_time: null     # such as 00:01:30:00; the epoch under way is finished
precision: null
gradient_clip_val: null
fast_dev_run: null
profiler: null
