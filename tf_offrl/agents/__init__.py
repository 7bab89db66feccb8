"""One file per algorithm."""

# The name of each algorithm's settings, and the module that defines them.
AGENT_MODULES = {
    "BC": "tf_offrl.agents.bc",
    "BCQ": "tf_offrl.agents.bcq",
    "BEAR": "tf_offrl.agents.bear",
    "BRACDual": "tf_offrl.agents.brac_dual",
    "BRACPrimal": "tf_offrl.agents.brac_primal",
    "SAC": "tf_offrl.agents.sac",
}
