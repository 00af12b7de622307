accelerator: auto  # auto, cpu or gpu
devices: 1         # processes on each machine
num_nodes: 1
threads: null      # CPU threads for each process; null shares out the cores
progress: true
