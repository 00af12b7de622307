# Without an lr here, it takes solver.lr.
_target_: torch.optim.AdamW
weight_decay: 0.01
