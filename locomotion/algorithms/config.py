"""The configs of the algorithms. Their keys are public, so each description gives the standard term."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from locomotion.base_config import BaseConfig
from locomotion.policy.networks import NetworkConfig
from locomotion.tasks.training_task import RewardWeights

Magnitude = Annotated[float, Field(ge=0, le=10)]
Fraction = Annotated[float, Field(ge=0, le=1)]
PositiveFraction = Annotated[float, Field(gt=0, le=1)]
Optimizer = Literal["adam", "soap"]
Discount = Annotated[float, Field(ge=0, lt=1)]


class StepSchedule(BaseConfig):
    """Update after every step."""

    name: Literal["progressive"] = "progressive"
    warm_up_episodes: int = Field(default=512, ge=0)
    """The number of episodes before the first update."""
    updates: int = Field(default=1, ge=1, le=10_000)
    """The number of updates for each step of the whole batch."""
    stop_score: float | None = None
    """Stop when the mean score of the last 100 training episodes exceeds this."""


class EpochSchedule(BaseConfig):
    """Collect whole episodes with a fixed policy, then update."""

    name: Literal["conservative"] = "conservative"
    episodes: int = Field(default=256, ge=1)
    """The number of episodes in each epoch."""
    updates: int = Field(default=150, ge=1)
    """The number of updates after each epoch."""
    warm_up_epochs: int = Field(default=1, ge=0)
    """The number of initial epochs with no updates."""
    stop_score: float | None = None
    """Stop when the mean score of an epoch's episodes exceeds this."""


class DDPGConfig(BaseConfig):
    name: Literal["ddpg"] = "ddpg"
    actor: NetworkConfig = NetworkConfig(batch_norm="none")
    critic: NetworkConfig = NetworkConfig()
    critics: int = Field(default=1, ge=1, le=64)
    """The number of critics. With more than one, each target uses the lower value of a random pair."""
    discount: Discount = 0.98
    """The discount factor for each action, not for each 10 ms step."""
    n_step: int = Field(default=5, ge=1, le=100)
    """The number of rewards that a transition sums before it bootstraps."""
    replay_size: int = Field(default=200_000, ge=100, le=20_000_000)
    """The replay buffer's capacity."""
    batch_size: int = Field(default=512, ge=2, le=65_536)
    actor_rate: PositiveFraction = 1e-3
    critic_rate: PositiveFraction = 2e-3
    optimiser: Optimizer = "adam"
    final_rate_share: Fraction = 0.01
    """Both learning rates decay linearly to this fraction of their initial values."""
    actor_delay: int = Field(default=2, ge=1, le=1000)
    """The policy delay: the number of critic updates for each actor update."""
    target_share: PositiveFraction = 0.05
    """Tau, the Polyak coefficient of the target networks. 1 is a hard update."""
    target_interval: int = Field(default=1, ge=1, le=1_000_000)
    """The number of critic updates for each target update."""
    noise: tuple[Magnitude, Magnitude] = (0.1, 0.3)
    """The range, over the environments, of the standard deviation of the exploration noise."""
    quiet_walkers: Fraction = 0.1
    """The fraction of noise-free environments, which keep the policy from depending on the noise."""
    target_smoothing: Magnitude = 0.15
    """The standard deviation of the noise on the target actions."""
    final_noise_share: Fraction = 0.3
    """Both noises decay linearly to this fraction of their initial values."""
    output_pull: Magnitude = 0.005
    """The weight of the L2 penalty on the actor's preactivations, which keeps tanh from saturating."""
    imitation: Magnitude = 3.0
    """The weight of the behavior cloning loss on a gait seed that has `excitations`."""
    schedule: Annotated[StepSchedule | EpochSchedule, Field(discriminator="name")] = StepSchedule()


class PPONetworkConfig(NetworkConfig):
    activation: Literal["leaky_relu", "relu", "elu", "tanh"] = "tanh"
    batch_norm: Literal["none"] = "none"
    """Batch statistics would make the probability ratio depend on the minibatch."""


class PPOConfig(BaseConfig):
    name: Literal["ppo"] = "ppo"
    actor: PPONetworkConfig = PPONetworkConfig()
    critic: PPONetworkConfig = PPONetworkConfig()
    discount: Discount = 0.98
    """The discount factor for each action, not for each 10 ms step."""
    trace_decay: Fraction = 0.9
    """The lambda of generalized advantage estimation."""
    horizon: int = Field(default=16, ge=2, le=100_000)
    """The rollout length: the number of actions of each environment between updates."""
    epochs: int = Field(default=2, ge=1, le=100)
    batch_size: int = Field(default=1024, ge=2, le=1_048_576)
    """The minibatch size."""
    clip: PositiveFraction = 0.2
    """The clip range of the probability ratio."""
    actor_rate: PositiveFraction = 1e-3
    critic_rate: PositiveFraction = 1e-3
    optimiser: Optimizer = "adam"
    final_rate_share: Fraction = 0.02
    """Both learning rates decay linearly to this fraction of their initial values."""
    max_gradient_norm: float = Field(default=1.0, gt=0)
    entropy_weight: Magnitude = 0.0
    deviations: Literal["learned", "network"] = "learned"
    """Whether the Gaussian's log standard deviations are state-independent parameters, or outputs of the network."""
    initial_deviation: float = Field(default=0.3, gt=0, le=10)
    """The initial standard deviation of the actions."""
    bound_pull: Magnitude = 0.01
    """The weight of the bounds loss: the squared distance of the Gaussian's mean outside the range of actions."""


class SHACNetworkConfig(PPONetworkConfig):
    activation: Literal["leaky_relu", "relu", "elu", "tanh"] = "elu"


class SHACConfig(BaseConfig):
    TUNABLE: ClassVar = (
        *("horizon", "trace_decay", "slope_decay", "slope_limit"),
        *("imitation", "noise", "output_pull", "actor_rate"),
    )
    """The keys that a stage can change."""

    name: Literal["shac"] = "shac"
    actor: SHACNetworkConfig = SHACNetworkConfig()
    critic: SHACNetworkConfig = SHACNetworkConfig()
    discount: Discount = 0.97
    """The discount factor for each action, not for each 10 ms step."""
    horizon: int = Field(default=8, ge=1, le=256)
    """The number of actions of each environment between updates, and so the longest path of a gradient."""
    trace_decay: Fraction = 0.9
    """The lambda of the critic's target returns."""
    slope_decay: Fraction = 0.9
    """The lambda of the actor's returns. At each action, the critic's gradient has the remaining weight."""
    slope_limit: float = Field(default=3.0, ge=1)
    """Each environment's gradient norm is clipped to this multiple of the median."""
    imitation: Magnitude = 1.0
    """The weight of behavior cloning while a gait seed acts. At 1, an error of 1 has a gradient at the clip limit."""
    epochs: int = Field(default=1, ge=1, le=100)
    """The number of the critic's epochs. The actor takes one step for each horizon."""
    batch_size: int = Field(default=512, ge=2, le=1_048_576)
    actor_rate: PositiveFraction = 8e-3
    critic_rate: PositiveFraction = 4e-3
    optimiser: Optimizer = "soap"
    final_rate_share: Fraction = 0.02
    """Both learning rates decay linearly to this fraction of their initial values."""
    noise: Magnitude = 0.3
    """The standard deviation of the noise on the actor's preactivations."""
    final_noise_share: Fraction = 0.3
    output_pull: Magnitude = 0.0002
    """The weight of the L2 penalty on the actor's preactivations, which keeps tanh from saturating."""
    min_action: float = Field(default=0.0, ge=0, le=0.5)
    """The actor's lowest output. Below its minimum activation, a muscle has no gradient, and so stays off."""
    initial_action: float | None = Field(default=None, ge=0.05, le=0.95)
    """A new actor's output for each muscle. The default is 0.5, and less with over 24 muscles, which would lock."""
    mirror_pull: Magnitude = 0.003
    """With `mirror`, the weight of the symmetry loss on the actor's outputs."""
    average_share: PositiveFraction = 0.05
    """The coefficient of the exponential moving average of the actor, which is evaluated and saved."""


AlgorithmConfig = DDPGConfig | PPOConfig | SHACConfig


class TrajectoryOptimizationConfig(BaseConfig):
    """Optimize a gait seed before learning starts."""

    share: float = Field(default=0.15, gt=0, lt=1)
    """The fraction of the run's budget that it takes."""
    from_minutes: float = Field(default=0.0, ge=0)
    """A shorter run skips it, since a poorly optimized seed is worse than none."""
    from_steps: int = Field(default=0, ge=0)
    """The same minimum, for a run whose budget is in steps."""
    steps: int = Field(default=100, ge=1, le=1000)
    """The final horizon, in 10 ms steps."""
    first_steps: int = Field(default=56, ge=1, le=1000)
    """The horizon in the first half of its time."""
    kept_steps: int = Field(default=80, ge=1, le=1000)
    """The number of steps in the resulting seed. The last steps of a sequence ignore what follows them."""
    candidates: int = Field(default=128, ge=1, le=4096)
    """The population size."""
    rate: PositiveFraction = 0.1
    """The learning rate: about how far an excitation moves in each iteration."""
    shake: Magnitude = 0.3
    """The mean standard deviation of the mutations."""
    reward: RewardWeights = RewardWeights.model_validate({"score": 1.0, "alive": 10.0, "crouch": 0.4})
