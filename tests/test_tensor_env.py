"""The torch interface, and its gradients against finite differences."""

import gymnasium
import numpy as np
import pytest
import torch

import locomotion
from locomotion import InputError

PROSTHETICS, RUN = "locomotion/Prosthetics-v0", "locomotion/Run-v0"
EPSILON = 0.0005  # a larger one crosses kinks in the physics


@pytest.mark.parametrize("differentiable", [False, True])
def test_tensor_env_matches_vector_env_through_resets(differentiable):
    options = {"frame_skip": 4, "substep_s": 0.0025, "max_episode_steps": 10}
    envs, expected_envs = (
        locomotion.make_tensor_env(PROSTHETICS, 3, differentiable=differentiable, **options),
        gymnasium.make_vec(PROSTHETICS, 3, **options),
    )
    first, _ = envs.reset(seed=1)
    np.testing.assert_allclose(first, expected_envs.reset(seed=1)[0], atol=1e-6)
    initial, frame_counts = first.clone(), []
    for actions in torch.rand(6, 3, 19, generator=torch.Generator().manual_seed(0)):
        *tensors, info = envs.step(actions)
        for actual, expected in zip(tensors, expected_envs.step(actions.numpy()), strict=False):
            np.testing.assert_allclose(actual.detach(), expected, atol=2e-3 * differentiable)
        assert np.shares_memory(tensors[0].detach().numpy(), envs.batch.observations)
        frame_counts.append(info["frame_count"][0].item())
    assert frame_counts == [4, 4, 2, 0, 4, 4]
    assert torch.equal(first, initial)


def perturb(values, epsilon=EPSILON):
    """Return a batch of the values, then each one increased, then each one decreased."""
    offsets = torch.diag(epsilon * torch.ones_like(values))
    return (values + torch.cat([torch.zeros(1, len(values)), offsets, -offsets])).requires_grad_()


def assert_gradient_matches_differences(totals, inputs, epsilon=EPSILON):
    increased, decreased = totals.detach()[1:].double().chunk(2)
    expected = (increased - decreased) / (2 * epsilon)
    (actual,) = torch.autograd.grad(totals[0], inputs)
    assert expected.abs().max() > 0
    np.testing.assert_allclose(actual[0], expected, atol=0.03 * expected.abs().max())
    assert not actual[1:].any()


@pytest.mark.parametrize("env_id", [PROSTHETICS, RUN])
def test_action_gradients_match_finite_differences(env_id):
    """On the course, the first step is stiff, and the reward and the rates depend on earlier states."""
    generator, size = torch.Generator().manual_seed(0), 19 if env_id == PROSTHETICS else 18
    transforms = [{"step": "velocity_differencing"}]
    envs = locomotion.make_tensor_env(
        env_id, 2 * size + 1, differentiable=True, substep_s=0.0025, frame_skip=4, transforms=transforms
    )
    envs.reset(seed=[1] * envs.num_envs)
    actions = perturb(0.1 + 0.5 * torch.rand(size, generator=generator))
    results = [envs.step(actions) for _ in range(5)]
    is_weighted = torch.tensor([name.endswith((".pos", "pos.y.rate")) for name in envs.layout.names])
    weights = is_weighted * 0.05 * torch.randn(len(is_weighted), generator=generator)
    assert_gradient_matches_differences(
        sum(result[1].double() for result in results) + results[-1][0] @ weights, actions
    )


@locomotion.feature(state={"mean": 0.0})
def mean_tilt(signals, state):
    mean = 0.9 * state["mean"] + 0.1 * np.tanh(signals["pelvis_tilt.pos"] + signals["ankle_angle_r.pos"])
    return np.log1p(mean**2), {"mean": mean}


@locomotion.device_controller(state={"filtered": 0.0}, parameters={"gain": 60.0})
def filtered_spring(signals, state, parameters):
    filtered = 0.7 * state["filtered"] + 0.3 * (signals["device.pos"] + 0.2)
    return -parameters["gain"] * filtered, {"filtered": filtered}


def make_powered_env(num_envs):
    return locomotion.make_tensor_env(
        *(PROSTHETICS, num_envs),
        differentiable=True,
        model="above-knee",
        substep_s=0.0025,
        settings={"ankle_stiffness": 200, "prosthesis_mass": 4},
        controllers={"ankle_motor_r": filtered_spring},
        features=[mean_tilt],
        reward={"alive": 1, "mean_tilt": 1},
    )


def test_gradients_through_50_steps_with_a_stateful_term_and_a_device_controller():
    """The inputs are the actions, two parameters of the model, and one of the controller, as multiples."""
    inputs = perturb(torch.cat([torch.linspace(0.15, 0.3, 18), torch.ones(3)]), 0.002)
    envs, actions = make_powered_env(len(inputs)), inputs[:, :18]
    scales = {"ankle_stiffness": 200, "prosthesis_mass": 4, "ankle_motor_r.gain": 60}
    envs.set_parameters({name: scale * inputs[:, 18 + index] for index, (name, scale) in enumerate(scales.items())})
    envs.reset(seed=[1] * len(inputs))
    results = [envs.step(actions) for _ in range(50)]
    assert not any(result[2].any() for result in results)
    totals = sum(result[1].double() for result in results) + results[-1][0][:, -1]
    expected = (totals[1:22] - totals[22:]).detach() / 0.004
    (actual,) = torch.autograd.grad(totals[0], inputs)
    np.testing.assert_allclose(actual[0], expected, atol=0.01 * expected.abs().max())
    np.testing.assert_allclose(actual[0, 18:], expected[18:], rtol=0.05, atol=0.002)  # float32 rounding over 0.004


def test_parameter_gradients_survive_resets_and_detach_but_action_gradients_do_not():
    envs, actions = make_powered_env(2), torch.full((2, 18), 0.2, requires_grad=True)
    stiffness, mass = torch.tensor(300.0, requires_grad=True), torch.tensor([3.0, 5.0], requires_grad=True)
    envs.set_parameters({"ankle_stiffness": stiffness})
    envs.reset(seed=0, options={"settings": {"prosthesis_mass": mass}})
    envs.step(actions)
    envs.batch.done[1] = 1
    observations = [envs.step(actions.detach())[0] for _ in range(3)][-1]
    assert envs.batch.engine["ankle_stiffness"].tolist() == [300, 300]
    for env_index, is_same_episode in ((0, True), (1, False)):
        gradients = torch.autograd.grad(observations[env_index].sum(), (actions, mass, stiffness), retain_graph=True)
        assert [bool(gradient.any()) for gradient in gradients] == [is_same_episode, is_same_episode, True]
    envs.detach()
    gradients = torch.autograd.grad(envs.step(actions.detach())[0].sum(), (actions, stiffness), allow_unused=True)
    assert gradients[0] is None
    assert gradients[1] != 0


def test_failed_environment_has_zero_gradients():
    envs = locomotion.make_tensor_env(PROSTHETICS, 2, differentiable=True, substep_s=0.0025, frame_skip=4)
    envs.reset(seed=0)
    envs.batch.engine["knee_angle_l.vel"][1], actions = np.nan, torch.full((2, 19), 0.3, requires_grad=True)
    observations, rewards, _, _, info = envs.step(actions)
    (observations.sum() + rewards.sum()).backward()
    assert info["failed"].tolist() == [False, True]
    assert (actions.grad.abs().sum(1) > 0).tolist() == [True, False]
    assert actions.grad.isfinite().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda"}, "device = 'cuda'"),
        ({"env_id": "CartPole-v1"}, "expected one of locomotion/Prosthetics-v0"),
        ({"engine": "opensim", "differentiable": True}, "gradients require engine='fast'"),
        ({"num_envs": 2.5}, "num_envs = 2.5"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        locomotion.make_tensor_env(**{"env_id": PROSTHETICS} | options)
