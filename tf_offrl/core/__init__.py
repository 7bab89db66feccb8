"""The contract between agents and everything else."""
