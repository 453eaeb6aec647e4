"""Check and time the CUDA back end. With a description from `save_description` as the model, it needs no OpenSim."""

import tempfile
import time

import torch
import typer
from support.timing import print_table

import locomotion

ENV_ID = "locomotion/Prosthetics-v0"
ENV_COUNTS = (64, 4096, 32_768, 131_072)
TIMED_STEP_COUNT, HORIZON = 40, 8
TRAININGS = {
    "prosthetics-ppo": {"trials.stop_score": 9950},
    "prosthetics-record": {"seed_search": None},
    "prosthetics": {},
}


def measure_error_rad(model, device):
    """Return the median over the environments of the largest error of an angle after one step."""
    angles_rad, actions = [], torch.rand(256, 19, generator=torch.Generator().manual_seed(0))
    for name in ("cpu", device):
        env = locomotion.make_tensor_env(ENV_ID, 256, device=name, model=model, observation=["*_angle_?.pos"])
        env.reset(seed=1)
        angles_rad.append(env.step(actions.to(name))[0].cpu())
    return (angles_rad[0] - angles_rad[1]).abs().amax(1).median().item()


def measure_steps(model, device, num_envs, differentiable):
    start_s = time.perf_counter()
    env = locomotion.make_tensor_env(ENV_ID, num_envs, device=device, model=model, differentiable=differentiable)
    env.reset(seed=1)
    actions = (
        torch.rand(num_envs, *env.single_action_space.shape, device=device).mul_(0.5).requires_grad_(differentiable)
    )

    def run_horizons(count):
        for _ in range(count):
            env.detach()
            total = sum(env.step(actions)[1].sum() for _ in range(HORIZON))
            (torch.autograd.grad(total, actions)[0] if differentiable else total).sum().item()
        return time.perf_counter()

    ready_s = run_horizons(1)
    rate = TIMED_STEP_COUNT * num_envs / (run_horizons(TIMED_STEP_COUNT // HORIZON) - ready_s)
    return {
        "Environments": f"{num_envs:,}",
        "Gradients": "yes" if differentiable else "no",
        "Start-up (s)": f"{ready_s - start_s:.1f}",
        "Steps per second": f"{rate:,.0f}",
    }


def check_training(name, model, device, minutes):
    """Train on the device, and resume on the CPU."""
    overrides = {"device": device, "task.model": model, **TRAININGS[name]}
    with tempfile.TemporaryDirectory() as directory:
        last = locomotion.train(name, out=directory, minutes=minutes, overrides=overrides, progress=False).metrics[-1]
        on_cpu = {"device": "cpu", "walkers": 64, "steps": last["steps"] + 1}
        locomotion.train(out=directory, overrides=on_cpu, resume=True, progress=False)
        evaluation = locomotion.evaluate(directory, episodes=100, task={"model": model})
    return {
        "Config": name,
        "Seconds": f"{60 * last['minutes']:.0f}",
        "Million steps": f"{last['steps'] / 1e6:.0f}",
        "Fast engine's score": f"{evaluation.mean:,.1f}",
        "Falls in 100": evaluation.falls,
    }


def print_steps(model, device, env_counts):
    rows = [measure_steps(model, device, count, x) for x in (False, True) for count in env_counts[: -1 if x else None]]
    print_table(f"10 ms steps of {model} on {torch.cuda.get_device_name(device)}, torch {torch.__version__}", rows)


def main(model: str = "3d-prosthetic", large_model: str = "", device: str = "cuda", minutes: float = 0.7):
    """`large_model` is a second model to time, such as a full-body one with ground contact."""
    print_steps(model, device, ENV_COUNTS)
    print(f"Median error of one step from the CPU's: {measure_error_rad(model, device):.1e} rad")
    for name in TRAININGS:
        print_table("Training, with set-up", [check_training(name, model, device, minutes)])
    if large_model:
        print_steps(large_model, device, ENV_COUNTS)


if __name__ == "__main__":
    typer.run(main)
