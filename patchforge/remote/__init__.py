"""Run a command on other machines, through OpenSSH or Slurm, and bring its results home."""
