"""The one trainer: sharding, optimiser, step, loop and logs."""
