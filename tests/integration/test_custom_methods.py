"""User-defined methods: their flags, random streams and counters, and the run-time checks of their contract."""

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi import InputError
from dgd_mpi.config.algorithm import CUSTOM_METHOD_OPTIONS
from dgd_mpi.errors import InterruptedRunError
from dgd_mpi.methods import METHODS, Flag, Method

from support.datasets import make_heterogeneous_sites
from support.method_cases import LINEAR_SETTINGS, format_case_id
from support.method_checks import assert_resume_is_bit_identical


@pytest.fixture
def noisy_method():
    """Register the method "noisy", which adds Gaussian noise to equation (3)."""

    class NoisyDescent(Method):
        name = "noisy"
        noise_std = Flag(0.01, "the standard deviation of the noise", least=0)

        def step(self, state, risk, network, step_size):
            noise = [rng.normal(0, self.noise_std, state["w"].shape[1]) for rng in network.random()]
            return {"w": network.mix(risk.take_gradient_step(state["w"], step_size)) + noise}

    yield
    del METHODS["noisy"], CUSTOM_METHOD_OPTIONS["noise_std"]


@pytest.fixture
def run_custom_method():
    """Provide a function that registers a method with the hooks `step` and `init`, and returns its final iterates."""

    def run_method(step, init=Method.init, **keywords):
        type("CustomMethod", (Method,), {"name": "custom", "step": step, "init": init, "takes_directed": True})
        run = dgd_mpi.run(simulate=5, topology="ring", n_features=4, iterations=9, method="custom", **keywords)
        return run.iterates

    yield run_method
    del METHODS["custom"]


def sample_method_noise(**keywords):
    """Return the iterates of the noisy method on all-zero inputs, where the gradient is zero."""
    settings = LINEAR_SETTINGS | {"method": "noisy", "iterations": 1} | keywords
    return dgd_mpi.fit_sites([np.zeros((12, 3))] * 4, [np.ones(12)] * 4, **settings).iterates


def take_dgd_step(self, state, risk, network, step_size):
    return {"w": network.mix(risk.take_gradient_step(state["w"], step_size))}


def take_two_message_push_sum_step(self, state, risk, network, step_size):
    """Push the sums and the masses separately, which is correct only if both calls use the same edges."""
    mass = state.get("mass", np.ones((len(state["w"]), 1)))
    sums = network.push(mass * state["w"] - step_size * risk.gradient(state["w"]))
    mass = network.push(mass)
    return {"w": sums / mass, "mass": mass}


def test_random_streams_are_unique_per_agent_call_seed(noisy_method):
    first_step_noise = sample_method_noise()
    second_step_noise = sample_method_noise(iterations=2) - first_step_noise.mean(axis=0)
    samples = np.array([first_step_noise, second_step_noise, sample_method_noise(seed=1)])
    assert len(np.unique(samples.round(12))) == samples.size


def test_flag_value_is_passed_to_method(noisy_method):
    np.testing.assert_allclose(sample_method_noise(noise_std=0.03), 3 * sample_method_noise())


def test_randomised_method_with_flag_resumes(noisy_method, tmp_path):
    settings = LINEAR_SETTINGS | {"method": "noisy", "noise_std": 0.02, "iterations": 7, "topology": "ring"}
    assert_resume_is_bit_identical(*make_heterogeneous_sites(), settings, tmp_path, lambda points: [points[4]])


def test_flag_rejects_value_out_of_range(noisy_method):
    with pytest.raises(InputError, match="--noise-std must be 0 or more"):
        dgd_mpi.run(simulate=2, method="noisy", noise_std=-1)


def test_flag_requires_its_method(noisy_method):
    with pytest.raises(InputError, match="--noise-std needs --method noisy"):
        dgd_mpi.run(simulate=2, noise_std=0.01)


def test_flag_rejects_built_in_name():
    with pytest.raises(InputError, match="--seed is already a flag"):
        type("ConflictingMethod", (Method,), {"seed": Flag(1, "")})


def test_method_rejects_built_in_name():
    with pytest.raises(InputError, match="'dgd' is a built-in method; give CustomMethod another"):
        type("CustomMethod", (Method,), {"name": "dgd"})


@pytest.mark.parametrize("gossip", [{"staleness": 2}, {"local_steps": 2}, {"gossip": "pairwise"}], ids=format_case_id)
def test_method_counters_do_not_collide_with_gossip_state(run_custom_method, gossip, tmp_path):
    counter_values = []

    def take_counted_step(self, state, risk, network, step_size):
        counter_values.append({network.count(name) for name in ("steps", "exchanges", "row", "spent")})
        return take_dgd_step(self, state, risk, network, step_size)

    with pytest.raises(InterruptedRunError):
        run_custom_method(take_counted_step, **gossip, out=tmp_path, wall_time=1e-9)
    resumed_iterates = run_custom_method(take_counted_step, **gossip, out=tmp_path, resume=True)
    assert np.array_equal(resumed_iterates, run_custom_method(take_dgd_step, **gossip))
    assert counter_values == [{iteration} for iteration in range(9)]


def take_two_mix_step(self, state, risk, network, step_size):
    return {"w": network.mix(state["w"]) - step_size * network.mix(risk.gradient(state["w"]))}


def test_second_mix_is_allowed_with_stateless_gossip(run_custom_method):
    np.testing.assert_allclose(
        run_custom_method(take_two_mix_step, rounds=2), run_custom_method(take_dgd_step, rounds=2)
    )


@pytest.mark.parametrize(
    "gossip",
    [{"staleness": 1}, {"local_steps": 2}, {"compress": "int8"}, {"compress": "int8", "rounds": 2}],
    ids=format_case_id,
)
def test_second_mix_is_rejected_with_stateful_gossip(run_custom_method, gossip):
    with pytest.raises(InputError, match="custom mixes more than once in a step"):
        run_custom_method(take_two_mix_step, **gossip)


@pytest.mark.parametrize(
    "gossip",
    [{"gossip": "pairwise"}, {"link_failure": 0.3}, {"directed": True, "link_failure": 0.3}],
    ids=format_case_id,
)
def test_second_push_is_rejected_when_edges_vary_within_step(run_custom_method, gossip):
    with pytest.raises(InputError, match="each call would use different edges"):
        run_custom_method(take_two_message_push_sum_step, **gossip)


@pytest.mark.parametrize("gossip", [{"directed": True}, {"directed": True, "sit_out": 0.2}], ids=format_case_id)
def test_second_push_is_allowed_when_edges_are_fixed_within_step(run_custom_method, gossip):
    def take_one_message_push_sum_step(self, state, risk, network, step_size):
        mass = state["mass"]
        pushed = network.push(np.hstack([mass * state["w"] - step_size * risk.gradient(state["w"]), mass]))
        return {"w": pushed[:, :-1] / pushed[:, -1:], "mass": pushed[:, -1:]}

    def create_state(self, w, *_):
        return {"w": w, "mass": np.ones((len(w), 1))}

    np.testing.assert_allclose(
        run_custom_method(take_two_message_push_sum_step, create_state, **gossip),
        run_custom_method(take_one_message_push_sum_step, create_state, **gossip),
    )


@pytest.mark.parametrize("operation", ["mix", "push", "messages"])
@pytest.mark.parametrize(
    "make_message", [lambda w: w[:, 0], lambda w: w[:1], lambda w: w.tolist()], ids=["1-d", "single-row", "list"]
)
def test_simulator_rejects_message_invalid_under_mpi(run_custom_method, operation, make_message):
    with pytest.raises(InputError, match=rf"`network\.{operation}` needs a 2-D array with one row for each agent"):
        run_custom_method(lambda self, state, risk, network, _: getattr(network, operation)(make_message(state["w"])))


def test_initial_state_rejects_scalar_entry(run_custom_method):
    with pytest.raises(InputError, match="`init` returned a state whose 't' is not a numeric array"):
        run_custom_method(take_dgd_step, lambda self, w, *_: {"w": w, "t": 0})


def test_step_result_requires_one_row_per_agent(run_custom_method):
    with pytest.raises(InputError, match="`step` returned a state whose 'w' is not a numeric array"):
        run_custom_method(lambda self, state, *_: {"w": state["w"].mean(axis=0)})


def test_step_result_must_be_dict(run_custom_method):
    with pytest.raises(InputError, match="`step` must return a dict"):
        run_custom_method(lambda self, state, *_: state["w"])
