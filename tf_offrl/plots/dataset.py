"""A picture of a dataset: its returns, lengths, rewards, actions and observations."""

from pathlib import Path

from tf_offrl.data.dataset import Dataset
from tf_offrl.plots.panels import histogram, panels

_MOST_ACTIONS, _MOST_OBSERVATIONS, _MOST_ROWS = 5, 8, 100_000


def draw_dataset(path: Path, dataset: Dataset) -> None:
    observations, actions = dataset.observation_layout, dataset.action_layout
    stride = max(1, dataset.n_transitions // _MOST_ROWS)
    series = [
        ("episode return", dataset.returns),
        ("episode length", dataset.lengths),
        ("reward", dataset.rewards[::stride]),
    ]
    logged = dataset.actions[::stride]
    for index, column in enumerate(logged.reshape(len(logged), -1).T[:_MOST_ACTIONS]):
        series.append((actions.names[index] if actions.names else f"action {index}", column))
    if not observations.is_image:
        for index, column in enumerate(dataset.observations[::stride].T[:_MOST_OBSERVATIONS]):
            name = observations.names[index] if observations.names else f"observation {index}"
            series.append((name, column))
    with panels(path, len(series) + observations.is_image, title=repr(dataset)) as axes:
        for panel, (name, values) in zip(axes, series, strict=False):
            histogram(panel, values)
            panel.set_title(name)
        if observations.is_image:
            frame = dataset.observations[0]
            axes[-1].imshow(frame if frame.shape[-1] == 3 else frame[..., -1], cmap="gray")
            axes[-1].set_title("first frame")
            axes[-1].grid(False)
