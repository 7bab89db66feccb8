"""The shipped presets do not depend on the units of the rewards."""

import dataclasses

import numpy as np
import pytest

from tests.support import PROJECT, close, toy_dataset
from tf_offrl.config import gin_reader
from tf_offrl.core import units
from tf_offrl.data.statistics import describe_task

AGENTS = "awac bcq bear brac_dual brac_primal cql diffuser iql qgpo rebrac td3_bc".split()


@pytest.mark.parametrize("folder", ["quick", "tasks/locomotion"])
@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_sees_the_same_rewards_in_any_units(folder, agent):
    settings = gin_reader.parse([str(PROJECT / f"gin_configs/{folder}/{agent}.gin")]).agent

    def seen(factor):
        plain = toy_dataset()
        rewards = np.float32(factor) * plain.rewards
        dataset = dataclasses.replace(plain, rewards=rewards, returns=factor * plain.returns)
        return units.reward_to_agent(describe_task(dataset, settings), rewards)

    close([seen(100), seen(0.01)], [seen(1)] * 2)
