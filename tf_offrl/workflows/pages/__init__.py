"""The parts that the reports of improve, select_policy and judge_trial share."""
