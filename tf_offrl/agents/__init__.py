"""One file per algorithm."""

# The name of each algorithm's settings, and the module that defines them.
AGENT_MODULES = {
    "AWAC": "tf_offrl.agents.awac",
    "BC": "tf_offrl.agents.bc",
    "BCQ": "tf_offrl.agents.bcq",
    "BEAR": "tf_offrl.agents.bear",
    "BRACDual": "tf_offrl.agents.brac.dual",
    "BRACPrimal": "tf_offrl.agents.brac.primal",
    "CQL": "tf_offrl.agents.cql",
    "Diffuser": "tf_offrl.agents.diffuser",
    "DiscreteBCQ": "tf_offrl.agents.discrete.bcq",
    "DiscreteIQL": "tf_offrl.agents.discrete.iql",
    "FQF": "tf_offrl.agents.quantile",
    "IQN": "tf_offrl.agents.quantile",
    "QRDQN": "tf_offrl.agents.quantile",
    "IQL": "tf_offrl.agents.iql",
    "QGPO": "tf_offrl.agents.qgpo",
    "ReBRAC": "tf_offrl.agents.rebrac",
    "TD3BC": "tf_offrl.agents.td3_bc",
    "SAC": "tf_offrl.agents.sac",
    "SPIBB": "tf_offrl.agents.discrete.spibb",
}
