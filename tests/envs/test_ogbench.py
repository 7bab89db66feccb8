"""OGBench's mazes, and the logs that are made in them."""

import numpy as np
import pytest

import tf_offrl
from tests.support import close
from tf_offrl.envs.ogbench_mazes import PointMaze, regenerate

pytest.importorskip("ogbench")


def test_the_medium_maze():
    with PointMaze("medium") as env:
        maze = env.maze_env
        waypoint, moves = maze.get_oracle_subgoal((0, 0), (20, 20))
        assert (maze.xy_to_ij((1.9, 2.1)), tuple(waypoint), moves[1, 1]) == ((2, 1), (0, 4), 10)
        env.reset(seed=0)
        maze.set_xy(np.zeros(2))
        places = [env.step(np.array([-1.0, 0]))[0] for _ in range(60)]
    close(places[-1], [-1.343, 0], 1e-3)


def test_the_seed_alone_decides_a_start_and_the_global_generator_is_left_alone():
    np.random.seed(0)
    with PointMaze("medium") as env:
        starts = [env.reset(seed=seed) for seed in (1, 2, 1)]
    first, other, again = (np.append(place, info["goal"]) for place, info in starts)
    assert (first == again).all() and (first != other).all()
    assert np.random.random() == np.random.RandomState(0).random_sample()


def test_stitch_episodes_stay_within_four_moves():
    dataset = regenerate("pointmaze-medium-stitch", 600, seed=0)
    paths = dataset.observations.reshape(3, 201, 2)
    with PointMaze("medium") as env:
        maze = env.maze_env
        for path in paths:
            assert maze.get_oracle_subgoal(path[0], path[0])[1][maze.xy_to_ij(path[-1])] == 4


def test_collect_data_regenerates_a_navigate_log(cli):
    flags = ["--ogbench=pointmaze-medium-navigate", "--dataset_id=maze/a-v0", "--n_steps=1500"]
    cli("collect_data", *flags)
    dataset = tf_offrl.load_dataset("maze/a-v0")
    assert dataset.lengths.tolist() == [1000, 500] and not dataset.terminated.any()
    assert "OGBenchPointMazeMedium" in dataset.env_spec
    moved = np.diff(dataset.observations[:1001], axis=0) - 0.2 * dataset.actions[:1000]
    assert np.mean(np.abs(moved) < 1e-4) > 0.8  # All but the steps that touch a wall.
