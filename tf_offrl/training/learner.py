"""Taking an agent through its phases."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.base.errors import InputError
from tf_offrl.core.agent import Agent, Phase
from tf_offrl.core.agent_checks import UnsavedVariables
from tf_offrl.core.batches import TransitionRequest, Transitions, WindowRequest
from tf_offrl.core.building import RunOptions
from tf_offrl.core.updates import precision
from tf_offrl.core.updates.variables import assign_all, named_variables
from tf_offrl.sampling.derived import compute_column, require_room
from tf_offrl.sampling.feeds import Feed, Stream
from tf_offrl.sampling.priorities import PriorityTree
from tf_offrl.sampling.store import Store, device_variable
from tf_offrl.sampling.stretches import StretchSampler
from tf_offrl.sampling.transitions import TransitionSampler
from tf_offrl.training.compiled_phase import CompiledPhase

_ROWS_STUDIED = 4096


class Learner:
    """Owns the step, and compiles each phase when it is reached."""

    def __init__(
        self,
        agent: Agent,
        store: Store,
        strategy: tf.distribute.Strategy,
        *,
        seed: int,
        jit_compile: bool = True,
        phases: Sequence[Phase] | None = None,
        tree: PriorityTree | None = None,
        derived: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.agent, self.step = agent, 0
        self._store, self._strategy = store, strategy
        self._seed, self._jit_compile = seed, jit_compile
        self._product_dtype = precision.product_dtype(RunOptions.of(agent).dtype_policy)
        self._phases = [phase for phase in phases or agent.phases() if phase.length > 0]
        self._ends = list(itertools.accumulate(phase.length for phase in self._phases))
        self._compiled: dict[int, CompiledPhase] = {}
        self._latest: CompiledPhase | None = None
        self._history = RunOptions.of(agent).history
        self._restored: Mapping[str, np.ndarray] = {}
        self._windows: dict[WindowRequest, Any] = {}
        self._tree, self._has_studied = tree, False
        self._unsaved: UnsavedVariables | None = None
        with self._beside_the_data():
            self._derived = {name: device_variable(rows) for name, rows in (derived or {}).items()}
            for phase in self._phases:
                self._prepare(phase.request)

    @property
    def total_steps(self) -> int:
        return self._ends[-1]

    @property
    def phase(self) -> Phase:
        """The phase of the next update, or the last phase once training is over."""
        return self._phases[self._phase_index()]

    @property
    def phase_end(self) -> int:
        return self._ends[self._phase_index()]

    def advance(self, stop: int) -> None:
        """Runs updates until the step is `stop`, which must lie within the current phase."""
        if self.step == 0:
            Learner.prepare_phase(self)
        self.current().run(self.step, stop)
        if self._unsaved is not None:
            self._unsaved.require_unchanged()
        self.step = stop

    def prepare_phase(self, check_interrupt: Callable[[], None] = lambda: None) -> None:
        """Does the current phase's slow preparation, calling `check_interrupt` along the way."""
        if self.step == 0 and self._store.dataset is not None and not self._has_studied:
            self.agent.scan_data(self._in_order)
            self._has_studied = True
        column = getattr(self.phase.request, "derived", None)
        if column is not None and column.name not in self._derived:
            options: Any = {"seed": self._seed, "jit_compile": self._jit_compile}
            values = compute_column(column, self._store, self._history, check_interrupt, **options)
            with self._beside_the_data():
                self._derived[column.name] = device_variable(values)

    def current(self) -> CompiledPhase:
        """The current phase, compiled."""
        index = self._phase_index()
        if index not in self._compiled:
            Learner.prepare_phase(self)
            self._compiled[index] = self._compile(self.phase)
        self._latest = self._compiled[index]
        return self._latest

    def take_metrics(self) -> dict[str, Any]:
        """The means since the last call."""
        return self._latest.take_means() if self._latest else {}

    def snapshot(self) -> dict[str, np.ndarray]:
        """All that a resumed run needs."""
        values = {name: variable.numpy() for name, variable in self._variables().items()}
        return {**self._restored, **values, "step": np.array(self.step)}

    def restore(self, values: Mapping[str, np.ndarray]) -> None:
        variables = self._variables()
        assign_all(variables, values)
        # A plain Keras optimiser makes its slots in its first step, and gets their values then.
        self._restored = {
            k: v for k, v in values.items() if k.startswith("agent/") and k not in variables
        }
        self.step, self._has_studied = int(values["step"]), False

    def _variables(self) -> dict[str, tf.Variable]:
        variables = {f"agent/{name}": v for name, v in named_variables(self.agent).items()}
        return variables | (self._tree.variables() if self._tree else {})

    def _in_order(self) -> Iterator[Transitions]:
        request = TransitionRequest(_ROWS_STUDIED, extras=getattr(self.phase.request, "extras", ()))
        sampler = TransitionSampler(self._store, request, history=self._history)
        for start in range(0, self._store.capacity, _ROWS_STUDIED):
            yield sampler.gather(tf.range(start, min(start + _ROWS_STUDIED, self._store.capacity)))

    def _beside_the_data(self) -> Any:
        return tf.device("CPU") if self._store.streamed else self._strategy.scope()

    def _phase_index(self) -> int:
        return sum(end <= self.step for end in self._ends[:-1])

    def _prepare(self, request: TransitionRequest | WindowRequest) -> None:
        """Everything that can be refused is refused before the first update."""
        n_replicas = self._strategy.num_replicas_in_sync
        if request.batch_size % n_replicas:
            raise InputError(
                f"A batch of {request.batch_size} cannot be shared evenly by {n_replicas} devices. "
                "Change batch_size."
            )
        if isinstance(request, WindowRequest):
            from tf_offrl.sampling.windows import WindowSampler  # SciPy is slow to import.

            if request not in self._windows:
                self._windows[request] = WindowSampler(self._store, request, self._history)
            return
        if missing := set(request.extras) - set(self._store.columns):
            raise InputError(f"The agent needs the column {min(missing)!r}, which the data lacks.")
        if request.derived and request.derived.name not in self._derived:
            require_room(request.derived, self._store)
        if request.priorities and self._tree is None:
            self._tree = PriorityTree(self._store.capacity, self._store.capacity)

    def _compile(self, phase: Phase) -> CompiledPhase:
        request = phase.request
        if isinstance(request, WindowRequest):
            sampler = self._windows[request]
        else:
            column = self._derived[request.derived.name] if request.derived else None
            kind = StretchSampler if request.stretch else TransitionSampler
            with self._beside_the_data():
                sampler = kind(self._store, request, self._tree, column, self._history)
        feed = (Stream if self._store.streamed else Feed)(sampler, self._seed)
        networks = set(named_variables(self.agent, optimizers=False))
        compiled = CompiledPhase(
            phase,
            feed,
            self._strategy,
            seed=self._seed,
            jit_compile=self._jit_compile,
            product_dtype=self._product_dtype,
        )
        self._unsaved = UnsavedVariables(self.agent, compiled.used_variables(), networks)
        made = {name: v for name, v in self._variables().items() if name in self._restored}
        assign_all(made, self._restored)
        self._restored = {k: v for k, v in self._restored.items() if k not in made}
        return compiled
