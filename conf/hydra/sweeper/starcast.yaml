# @package hydra.sweeper
_target_: hydra_plugins.starcast_sweeper.StarcastSweeper
